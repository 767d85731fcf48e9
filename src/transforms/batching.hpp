#pragma once

#include <cstdint>
#include <span>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail::transforms {

/// An op's inputs under `vmap`. One that is mapped has the samples on a first axis that the op does not know
/// of.
struct BatchInputs {
  AnyTensors tensors;
  SmallVector<bool, 8> is_mapped;
  std::int64_t count;
};

/// An op's results for all samples, which lie on their first axes. One that is not mapped is every sample's.
struct BatchResults {
  AnyTensors tensors;
  /// How many of the first results are mapped.
  std::size_t mapped;
};

/// Whether the composite op has a rule of its own. If not, its definition is mapped.
bool has_batching_rule(const ops::Composite& op);

BatchResults run_batched(const ops::Op& op, const BatchInputs& inputs);

}  // namespace kiln::detail::transforms
