#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "kiln/ops/any_tensor.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

/// A linear map along one axis, in which each output is a weighted sum of a few inputs. It depends on the
/// sizes alone, so the host works it out, in f64.
class Resampling {
 public:
  /// Each output will have at most `taps` terms.
  Resampling(std::string_view op, std::int64_t inputs, std::int64_t outputs, std::int64_t taps);

  /// Sets term `tap` of `output`. An `input` outside the axis stands for the nearest end.
  void set(std::int64_t output, std::int64_t tap, std::int64_t input, double weight);

  /// With one tap the weights are taken to be 1, and x may have any dtype.
  AnyTensor apply(AnyTensor x, int axis) const;

 private:
  /// Whether each input is just repeated equally often.
  bool repeats() const;

  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t taps_;
  /// The input position and the weight of each term, both as [taps, outputs].
  std::vector<std::int64_t> positions_;
  std::vector<double> weights_;
};

/// The means of `outputs` windows that cover the axis as evenly as they can.
AnyTensor adaptive_mean(std::string_view op, AnyTensor x, int axis, std::int64_t outputs);

// Keys's cubic convolution kernel, for numbers and for tensors. Its sharpness is the slope at distance 1.
inline constexpr double usual_sharpness = -0.75;
inline constexpr double pillow_sharpness = -0.5;

template <class T>
T cubic_within_one(const T& distance, double sharpness) {
  return (distance * (sharpness + 2) - (sharpness + 3)) * distance * distance + 1;
}

template <class T>
T cubic_beyond_one(const T& distance, double sharpness) {
  return (((distance - 5) * distance + 8) * distance - 4) * sharpness;
}

/// The weight of an input at a distance of at least 0.
inline double filter_weight(double distance, bool is_cubic, double sharpness) {
  if (!is_cubic) return std::max(1 - distance, 0.0);
  if (distance >= 2) return 0;
  return distance <= 1 ? cubic_within_one(distance, sharpness) : cubic_beyond_one(distance, sharpness);
}

}  // namespace kiln::detail
