#include "runtime/effect.hpp"

#include <utility>
#include <vector>

#include "runtime/modes.hpp"
#include "runtime/trace.hpp"

namespace kiln::detail::runtime {

Arrays run_effect(Engine& engine, const Effect& effect, std::span<const ArrayRef> inputs) {
  Trace* const trace = thread_modes.trace;
  if (trace == nullptr) return effect(engine, inputs);
  std::vector<std::size_t> slots;
  for (const ArrayRef& input : inputs) slots.push_back(trace->slot_of(engine, input));
  const ScopedModes untraced({.persistent = thread_modes.persistent});
  Arrays results = effect(engine, inputs);
  trace->add_effect(engine, effect, std::move(slots), results);
  return results;
}

}  // namespace kiln::detail::runtime
