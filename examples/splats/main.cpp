// Fits a picture with 2D Gaussian splats. One kernel draws them, and its gradient is derived.
#include <charconv>
#include <cmath>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "picture.hpp"
#include "splats.hpp"

namespace {

using namespace kiln;

constexpr const char* usage =
    R"(usage: splats [--picture FILE] [--out FILE] [--size N] [--splats N] [--steps N] [--device NAME]
  --picture FILE  a PNG, JPEG, BMP or PPM file to fit (default: a Julia set)
  --out FILE      the PNG file to write (default: splats.png)
  --size N        the picture is shrunk to at most so many pixels a side (default: 256)
  --splats N      (default: 2000)
  --steps N       (default: 500)
  --device NAME   (default: KILN_DEVICE, else the best one present)
)";

class Options {
 public:
  explicit Options(const std::vector<std::string>& words) {
    for (auto word = words.begin(); word != words.end(); ++word) {
      const std::string flag = word->substr(0, word->find('='));
      if (!values_.contains(flag)) throw std::invalid_argument("unknown option '" + *word + "'; see --help");
      if (flag == *word && word + 1 == words.end()) throw std::invalid_argument(flag + " needs a value");
      values_[flag] = flag == *word ? *++word : word->substr(flag.size() + 1);
    }
  }

  const std::string& text(const std::string& flag) const { return values_.at(flag); }

  std::int64_t count(const std::string& flag) const {
    const std::string& digits = text(flag);
    const char* const end = digits.data() + digits.size();
    int number = 0;
    if (std::from_chars(digits.data(), end, number).ptr != end || number < 1)
      throw std::invalid_argument(flag + ": expected a whole number of 1 or more, got '" + digits + "'");
    return number;
  }

 private:
  std::map<std::string, std::string> values_{{"--picture", ""},    {"--out", "splats.png"}, {"--size", "256"},
                                             {"--splats", "2000"}, {"--steps", "500"},      {"--device", ""}};
};

double decibels(const Tensor<>& squared_error) { return -10 * std::log10(squared_error.item<double>()); }

void fit(const Options& options) {
  if (!options.text("--device").empty()) set_default_device(Device(options.text("--device")));
  manual_seed(0);
  const std::string& path = options.text("--picture");
  const Tensor<> picture =
      path.empty() ? julia_set(options.count("--size")) : read_picture(path, options.count("--size"));
  const std::int64_t steps = options.count("--steps");

  Splats splats(options.count("--splats"), picture.size(0), picture.size(1));
  // Now, so that a path that cannot be written costs no training.
  write_png(options.text("--out"), splats.draw());
  auto step = capture([&] { return splats.learn(picture); });
  Tensor<> loss;
  ProgressBar bar(steps, {.label = default_device().name(), .unit = "steps", .stream = stdout});
  bar.watch("PSNR", [&] { return decibels(loss); });
  for (std::int64_t done = 0; done < steps; ++done) {
    loss = step();
    bar.advance();
  }
  const Tensor<> drawn = splats.draw();
  write_png(options.text("--out"), drawn);
  std::printf("wrote %s, with a PSNR of %.1f dB\n", options.text("--out").c_str(),
              decibels(mse_loss(drawn, picture)));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words == std::vector<std::string>{"--help"}) return std::fputs(usage, stdout) < 0 ? 1 : 0;
  fit(Options(words));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
