#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <kiln/kiln.hpp>
#include <vector>

namespace resnet {

/// From `load_image` to what the model takes, as timm does it.
struct Preprocessing {
  std::int64_t size = 224;
  /// The share of the shorter side that evaluation keeps.
  double crop = 0.875;
  bool is_bicubic = false;
  std::vector<float> mean = {0.485F, 0.456F, 0.406F};
  std::vector<float> deviation = {0.229F, 0.224F, 0.225F};

  /// The middle of the image.
  kiln::Tensor<> for_evaluation(const kiln::Tensor<>& image) const {
    const auto shorter = static_cast<std::int64_t>(static_cast<double>(size) / crop);
    const std::int64_t side = std::min(image.size(1), image.size(2));
    kiln::Tensor<> x = resized(image, image.size(1) * shorter / side, image.size(2) * shorter / side);
    for (const int axis : {1, 2})
      x = narrow(x, axis, std::lrint(static_cast<double>(x.size(axis) - size) / 2), size);
    return normalized(x);
  }

  /// A random part of it, mirrored half of the time.
  kiln::Tensor<> for_training(kiln::Tensor<> image) const {
    const std::vector<double> draws = kiln::rand({4}).to_vector<double>();
    const double side = static_cast<double>(std::min(image.size(1), image.size(2))) * (0.6 + 0.4 * draws[0]);
    const auto length = static_cast<std::int64_t>(std::ceil(side));
    for (const int axis : {1, 2})
      image = narrow(image, axis, std::lrint(static_cast<double>(image.size(axis) - length) * draws[axis]),
                     length);
    return normalized(resized(draws[3] < 0.5 ? flip(image, 2) : image, size, size));
  }

 private:
  kiln::Tensor<> resized(const kiln::Tensor<>& image, std::int64_t height, std::int64_t width) const {
    const auto mode = is_bicubic ? kiln::Interpolation::bicubic : kiln::Interpolation::bilinear;
    return clamp(interpolate(image.to(kiln::DType::f32).unsqueeze(0),
                             {.size = {height, width}, .mode = mode, .antialias = true})[0],
                 0, 255);
  }

  kiln::Tensor<> normalized(const kiln::Tensor<>& pixels) const {
    return (pixels / 255 - kiln::tensor(mean, {3, 1, 1})) / kiln::tensor(deviation, {3, 1, 1});
  }
};

}  // namespace resnet
