#include "ops/composite/composite.hpp"

#include <utility>

#include "core/fail.hpp"
#include "kiln/ops/definition.hpp"

namespace kiln::detail {

AnyTensors run_definition(const ops::Composite& op, AnyTensors inputs) {
  return std::visit([&](const auto& known) { return known.define(inputs); }, op);
}

Handles run_definition(Executor& executor, const ops::Composite& op, std::span<ops::Handle> inputs) {
  AnyTensors tensors;
  for (ops::Handle& input : inputs) tensors.emplace_back(std::move(input), executor);
  Handles results;
  for (AnyTensor& result : run_definition(op, std::move(tensors)))
    results.push_back(std::move(result).handle());
  return results;
}

Handles run_composite(Executor& executor, const ops::Call& call, std::span<ops::Handle> inputs) {
  if (!ops::is_composite(call.op)) fail("{}: the op has no definition in smaller ops", ops::name(call.op));
  return run_definition(executor, std::get<ops::Composite>(call.op), inputs);
}

double multiply_adds(const ops::Composite& op, Specs inputs) {
  const auto count = [&](const auto& known) {
    if constexpr (requires { known.multiply_adds(inputs); }) return known.multiply_adds(inputs);
    return 0.0;
  };
  return std::visit(count, op);
}

bool appends_to_cache(const ops::Composite& op) { return std::holds_alternative<ops::CachedAttention>(op); }

int planned_fields_of(const ops::Composite& op) {
  const auto* const grouped = std::get_if<ops::GroupedMatmul>(&op);
  return grouped == nullptr ? 0 : 2 * grouped->bits + (grouped->is_transposed ? 1 : 0);
}

std::optional<CompositeTuning> tuning_of(const ops::Composite& op) {
  const auto tuning = []<class Op>(const Op& known) -> std::optional<CompositeTuning> {
    if constexpr (requires { Op::tuned_op; }) return CompositeTuning{Op::tuned_op, known.tuning_key()};
    return std::nullopt;
  };
  return std::visit(tuning, op);
}

std::vector<CompositeVariant> variants_of(const ops::Composite& op, Specs inputs) {
  std::vector<CompositeVariant> variants;
  const auto list = [&]<class Op>(const Op& known) {
    if constexpr (requires { Op::tuned_op; }) {
      for (auto& [name, variant] : known.variants(inputs)) variants.push_back({std::move(name), variant});
    }
  };
  std::visit(list, op);
  return variants;
}

}  // namespace kiln::detail
