#pragma once

#include "ops/operators.hpp"

// Keys's cubic convolution kernel, for numbers and for tensors. Its sharpness is the slope at distance 1.
namespace kiln::detail {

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

}  // namespace kiln::detail
