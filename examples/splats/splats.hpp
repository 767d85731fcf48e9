#pragma once

#include <cmath>
#include <cstdint>
#include <kiln/ir.hpp>
#include <kiln/kiln.hpp>

/// A splat is a row of centre x and y, the factors a, b and c of its ellipse, and red, green and blue. A
/// pixel is the sum of the splats' colours, each weighted by a Gaussian that is lowered to end at three
/// standard deviations.
inline kiln::ir::Program splat_kernel() {
  using namespace kiln;
  return ir::kernel("splat", [](ir::Builder& k) {
    const auto splats = k.input("splats");
    const auto picture = k.output("picture");
    const auto pixel_size = k.scalar("pixel_size");

    const auto pixel = k.thread();
    const auto x = (pixel % picture.size(1) + 0.5) * pixel_size;
    const auto y = (pixel / picture.size(1) + 0.5) * pixel_size;
    k.loop(0, splats.size(0), [&](const ir::Value& j) {
      const auto field = [&](int i) { return splats[8 * j + i]; };
      const auto dy = y - field(1);
      const auto v = field(4) * dy;
      // Most splats are far above or below.
      k.branch(v * v < 9, [&] {
        const auto u = field(2) * (x - field(0)) + field(3) * dy;
        const auto square = u * u + v * v;
        k.branch(square < 9, [&] {
          const auto weight = exp(-0.5 * square) - std::exp(-4.5);
          for (int channel = 0; channel < 3; ++channel)
            picture[3 * pixel + channel] += weight * field(5 + channel);
        });
      });
    });
  });
}

/// Splats that learn a picture [height, width, 3]. Lengths count in the splats' mean distance, so that one
/// learning rate suits all their numbers.
class Splats {
 public:
  Splats(std::int64_t count, std::int64_t height, std::int64_t width)
      : shape_(height, width, 3),
        pixel_size_(std::sqrt(static_cast<double>(count) / static_cast<double>(height * width))),
        splats_(kiln::cat({kiln::rand({count, 2}) * kiln::tensor({width, height}) * pixel_size_,
                           kiln::tensor({1.5F, 0.F, 1.5F, 0.1F, 0.1F, 0.1F}).expand({count, 6})},
                          1)) {}

  kiln::Tensor<> draw() const {
    return kiln::launch(kernel_, {splats_.value()},
                        {.threads = shape_[0] * shape_[1], .outputs = {shape_}, .scalars = {pixel_size_}})[0];
  }

  /// Returns the mean squared error before the step.
  kiln::Tensor<> learn(const kiln::Tensor<>& picture) {
    kiln::Tensor<> loss = mse_loss(draw(), picture);
    optimizer_.step(loss.backward());
    return loss;
  }

 private:
  kiln::ir::Program kernel_ = splat_kernel();
  kiln::Shape shape_;
  double pixel_size_;
  kiln::nn::Parameter<> splats_;
  kiln::optim::AdamW<> optimizer_{{splats_.cell()}, {.lr = 0.02, .weight_decay = 0}};
};
