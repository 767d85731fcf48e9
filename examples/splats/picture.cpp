#include "picture.hpp"

#include <algorithm>
#include <kiln/data.hpp>
#include <kiln/ir.hpp>
#include <stdexcept>
#include <vector>

#include <stb_image_write.h>

using namespace kiln;

Tensor<> read_picture(const std::string& path, std::int64_t size) {
  const Tensor<> channels = load_image(path, {.dtype = DType::u8}) / 255;
  const std::int64_t height = channels.size(1);
  const std::int64_t width = channels.size(2);
  const std::int64_t longer = std::max(height, width);
  const auto shrunk = [&](std::int64_t side) {
    return std::clamp<std::int64_t>(side * size / longer, 1, side);
  };
  return adaptive_avg_pool2d(channels, {shrunk(height), shrunk(width)}).permute({1, 2, 0});
}

void write_png(const std::string& path, const Tensor<>& picture) {
  const auto bytes = round(clamp(picture.detach(), 0, 1) * 255).to_vector<std::uint8_t>();
  if (stbi_write_png(path.c_str(), static_cast<int>(picture.size(1)), static_cast<int>(picture.size(0)), 3,
                     bytes.data(), 0) == 0)
    throw std::runtime_error("cannot write " + path);
}

Tensor<> julia_set(std::int64_t size) {
  const ir::Program julia = ir::kernel("julia", [](ir::Builder& k) {
    const auto picture = k.output("picture");
    const auto coordinate = [&](const ir::Value& i) { return 3 * ((i + 0.5) / picture.size(0) - 0.5); };
    auto x = k.var(coordinate(k.thread() % picture.size(0)));
    auto y = k.var(coordinate(k.thread() / picture.size(0)));
    auto glow = k.var(0.F);
    k.loop(0, 12, [&](const ir::Value& /*step*/) {
      k.branch(x * x + y * y < 100, [&] {
        const ir::Value old_x = x;
        x = x * x - y * y - 0.123;
        y = 2 * old_x * y + 0.745;
        glow += exp(-(x * x + y * y));
      });
    });
    for (int channel = 0; channel < 3; ++channel)
      picture[3 * k.thread() + channel] = 0.5 - 0.45 * cos(0.6 * glow + 0.7 * channel);
  });
  return launch(julia, {}, {.threads = size * size, .outputs = {{size, size, 3}}})[0];
}
