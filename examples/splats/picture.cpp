#include "picture.hpp"

#include <algorithm>
#include <kiln/ir.hpp>
#include <memory>
#include <stdexcept>
#include <vector>

#include <stb_image.h>
#include <stb_image_write.h>

using namespace kiln;

Tensor<> read_picture(const std::string& path, std::int64_t size) {
  int width = 0;
  int height = 0;
  const std::unique_ptr<std::uint8_t, void (*)(void*)> bytes(
      stbi_load(path.c_str(), &width, &height, nullptr, 3), stbi_image_free);
  if (!bytes) throw std::runtime_error("cannot read the picture " + path + ": " + stbi_failure_reason());
  const Shape shape{height, width, 3};
  Tensor<> picture = tensor(std::vector(bytes.get(), bytes.get() + shape.numel()), shape) / 255;
  const std::int64_t longer = std::max(height, width);
  if (longer <= size) return picture;
  const auto shrunk = [&](int side) { return std::max<std::int64_t>(side * size / longer, 1); };
  return adaptive_avg_pool2d(picture.permute({2, 0, 1}), {shrunk(height), shrunk(width)}).permute({1, 2, 0});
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
