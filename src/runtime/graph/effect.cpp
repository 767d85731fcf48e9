#include "runtime/graph/effect.hpp"

#include <utility>
#include <vector>

#include "runtime/engine.hpp"
#include "runtime/graph/graph_build.hpp"
#include "runtime/graph/trace.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::runtime {
namespace {

/// Non-owning views. A graph reuses its memory as it did while being built, so an effect must not own any.
std::vector<ArrayRef> borrowed(std::span<const ArrayRef> arrays) {
  std::vector<ArrayRef> views;
  for (const ArrayRef& array : arrays)
    views.push_back(
        ArrayRef::make(Ref<Allocation>::make(array->buffer()->address()), array->layout(), array->dtype()));
  return views;
}

Arrays run_untraced(Engine& engine, const Effect& effect, std::span<const ArrayRef> inputs,
                    std::span<const TensorSpec> specs) {
  CheckRange checks;
  for (const ArrayRef& input : inputs) checks = engine.faults().merge(checks, input->checks);
  Arrays results;
  for (const TensorSpec& spec : specs)
    results.emplace_back(engine.allocate(spec, row_major(spec.shape.rank())))->checks = checks;
  if (GraphBuild* const graph = thread_modes.graph) {
    graph->effects.push_back(
        {[&engine, effect, from = borrowed(inputs), to = borrowed(results)] { effect(engine, from, to); },
         graph->checks.size()});
  } else {
    effect(engine, inputs, results);
  }
  return results;
}

}  // namespace

Arrays run_effect(Engine& engine, const Effect& effect, std::span<const ArrayRef> inputs,
                  std::span<const TensorSpec> results) {
  Trace* const trace = thread_modes.trace;
  if (trace == nullptr) return run_untraced(engine, effect, inputs, results);
  std::vector<std::size_t> slots;
  for (const ArrayRef& input : inputs) slots.push_back(trace->slot_of(engine, input));
  const ScopedModes untraced({.persistent = thread_modes.persistent});
  Arrays arrays = run_untraced(engine, effect, inputs, results);
  trace->add_effect(engine, effect, std::move(slots), arrays);
  return arrays;
}

}  // namespace kiln::detail::runtime
