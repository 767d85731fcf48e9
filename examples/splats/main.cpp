// Fits a picture with 2D Gaussian splats. One kernel draws them, and its gradient is derived.
#include <cmath>
#include <cstdio>
#include <kiln/train.hpp>
#include <string>

#include "../common/command_line.hpp"
#include "picture.hpp"
#include "splats.hpp"

namespace {

using namespace kiln;

double decibels(const Tensor<>& squared_error) { return -10 * std::log10(squared_error.item<double>()); }

void fit_picture(CommandLine& line) {
  std::string path;
  std::string out = "splats.png";
  std::int64_t size = 256;
  std::int64_t count = 2000;
  std::int64_t steps = 500;
  bool captures = false;
  line.text("--picture", path, "An image file to fit (default: a Julia set)");
  line.text("--out", out, "The PNG file to write");
  line.count("--size", size, "The picture is shrunk to at most so many pixels a side");
  line.count("--splats", count, "The number of splats");
  line.count("--steps", steps, "The number of training steps");
  line.capture(captures);
  line.device();
  line.parse();

  manual_seed(0);
  const Tensor<> picture = path.empty() ? julia_set(size) : read_picture(path, size);
  Splats splats(count, picture.size(0), picture.size(1));
  // Now, so that a path that cannot be written costs no training.
  write_png(out, splats.draw());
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
  write_png(out, drawn);
  std::printf("wrote %s, with a PSNR of %.1f dB\n", out.c_str(), decibels(mse_loss(drawn, picture)));
}

}  // namespace

int main(int argc, char** argv) {
  return run_program(
      argc, argv,
      {"splats", "Fits a picture with 2D Gaussian splats. Ctrl-C writes the picture so far.", fit_picture});
}
