#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/ops/any_tensor.hpp"

// Dispatch to the members of any composite op, which `ops::Composite` describes.
namespace kiln::detail {

AnyTensors run_definition(const ops::Composite& op, AnyTensors inputs);

/// Runs the op's definition on `executor`. Moves from the inputs.
Handles run_definition(Executor& executor, const ops::Composite& op, std::span<ops::Handle> inputs);

/// The op's cost, or 0 unless it is made of matrix products.
double multiply_adds(const ops::Composite& op, Specs inputs);

/// Whether the op's results after the first are a cache among its inputs, which it has added to in place.
bool appends_to_cache(const ops::Composite& op);

/// A number for those of the op's fields that a fusion's plan depends on, or 0 if there are none.
int planned_fields_of(const ops::Composite& op);

struct CompositeTuning {
  TunedOp op;
  std::string key;
};

struct CompositeVariant {
  std::string name;
  ops::Composite op;
};

/// Both are empty unless the tuner picks a candidate for the op.
std::optional<CompositeTuning> tuning_of(const ops::Composite& op);
std::vector<CompositeVariant> variants_of(const ops::Composite& op, Specs inputs);

/// Pointers to the specs of handles or arrays, valid while `inputs` are alive.
template <class Handle>
SmallVector<const TensorSpec*, 8> specs_of(std::span<const Handle> inputs) {
  SmallVector<const TensorSpec*, 8> specs;
  for (const Handle& input : inputs) specs.push_back(&input->spec());
  return specs;
}

}  // namespace kiln::detail
