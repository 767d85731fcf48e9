// Fits a picture with 2D Gaussian splats. One kernel draws them, and its gradient is derived.
#include <cmath>
#include <cstdio>
#include <kiln/train.hpp>
#include <string>

#include "../common/flags.hpp"
#include "picture.hpp"
#include "splats.hpp"

namespace {

using namespace kiln;

constexpr const char* usage =
    R"(usage: splats [--picture FILE] [--out FILE] [--size N] [--splats N] [--steps N] [--device NAME]
              [--capture on]
  --picture FILE  an image file to fit (default: a Julia set)
  --out FILE      the PNG file to write (default: splats.png)
  --size N        the picture is shrunk to at most so many pixels a side (default: 256)
  --splats N      (default: 2000)
  --steps N       (default: 500)
  --device NAME   (default: KILN_DEVICE, else the best one present)
  --capture on    records the step once and replays it, which is faster on a GPU (default: off)
Ctrl-C writes the picture so far.
)";

double decibels(const Tensor<>& squared_error) { return -10 * std::log10(squared_error.item<double>()); }

void fit_picture(const Flags::Words& words) {
  const Flags options(words, {{"--picture", ""},
                              {"--out", "splats.png"},
                              {"--size", "256"},
                              {"--splats", "2000"},
                              {"--steps", "500"},
                              {"--capture", "off"}});
  options.choose_device();
  manual_seed(0);
  const std::string& path = options.text("--picture");
  const Tensor<> picture =
      path.empty() ? julia_set(options.count("--size")) : read_picture(path, options.count("--size"));
  const std::int64_t steps = options.count("--steps");
  const bool captures = options.is_on("--capture");

  Splats splats(options.count("--splats"), picture.size(0), picture.size(1));
  // Now, so that a path that cannot be written costs no training.
  write_png(options.text("--out"), splats.draw());
  const auto step = [&] { return splats.learn(picture); };
  auto captured = capture(step);
  Tensor<> loss;
  ProgressBar bar(steps, {.label = default_device().name(), .unit = "steps", .stream = stdout});
  bar.watch("PSNR", [&] { return decibels(loss); });
  const InterruptGuard interrupt;
  for (std::int64_t done = 0; done < steps && !InterruptGuard::is_raised(); ++done) {
    loss = captures ? captured() : step();
    bar.advance();
  }
  const Tensor<> drawn = splats.draw();
  write_png(options.text("--out"), drawn);
  std::printf("wrote %s, with a PSNR of %.1f dB\n", options.text("--out").c_str(),
              decibels(mse_loss(drawn, picture)));
}

}  // namespace

int main(int argc, char** argv) { return run_program(argc, argv, usage, fit_picture); }
