#pragma once

#include "io/onnx/call.hpp"

namespace kiln::detail::onnx {

/// The attributes that convolutions and pools share, with one number for each spatial axis.
struct Sliding {
  /// `input` is [N, C, spatial...]. An automatic padding is worked out for it.
  Sliding(const Call& call, const Shape& input, const Sizes& kernel);

  std::int64_t extent(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  /// Splits an automatic padding between the ends of an axis.
  void set_total_padding(int axis, std::int64_t total);

  std::string_view automatic;
  int rank;
  Sizes size;
  Sizes stride;
  Sizes dilation;
  Sizes before;
  Sizes after;
};

/// The node's convolution of x and the weight, which have one floating dtype. The bias is optional.
AnyTensor convolve(const Call& call, AnyTensor x, AnyTensor weight, AnyTensor bias);

}  // namespace kiln::detail::onnx
