#pragma once

#include <cstdint>
#include <span>

#include "kiln/core/shape.hpp"
#include "kiln/core/small_vector.hpp"

namespace kiln {

/// The ops for which a backend has several candidates, of which the autotuner picks one for each problem.
/// `conv_data_grad` is also the forward pass of a transposed convolution. `epilogue` is a product or a
/// convolution together with the fused ops that read its result.
enum class TunedOp : std::uint8_t {
  matmul,
  conv,
  conv_data_grad,
  conv_weight_grad,
  linear_recurrence,
  epilogue
};

namespace detail {

class AnyTensor;
using AnyTensors = SmallVector<AnyTensor, 4>;
using Specs = std::span<const TensorSpec* const>;
using ResultSpecs = SmallVector<TensorSpec, 4>;

}  // namespace detail
}  // namespace kiln
