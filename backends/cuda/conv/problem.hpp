#pragma once

#include <array>
#include <cstdint>

#include "kiln/ops/descriptors.hpp"

namespace kiln::detail::cuda {

/// A convolution or one of its gradients, over dense channels-last tensors.
struct ConvProblem {
  enum class Pass : std::uint8_t { forward, data_grad, weight_grad };

  Pass pass = Pass::forward;
  DType dtype = DType::f32;
  std::int64_t batch = 0;
  std::int64_t in_channels = 0;
  std::int64_t out_channels = 0;
  std::int64_t groups = 1;
  ops::Window window = {};
  /// These are the alignments in bytes of the `Addresses` of x, the weight and y.
  std::array<int, 4> alignments = {};
  bool tf32 = false;
  bool deterministic = false;
};

}  // namespace kiln::detail::cuda
