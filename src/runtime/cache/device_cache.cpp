#include "runtime/cache/device_cache.hpp"

#include "runtime/graph/graph_build.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::runtime {
namespace {

constinit thread_local Pins* scoped_pins = nullptr;

}  // namespace

Pins::Scope::Scope(Pins& pins) : ScopedValue(scoped_pins, &pins) {}

Pins* Pins::current() {
  if (scoped_pins != nullptr) return scoped_pins;
  return thread_modes.graph != nullptr ? &thread_modes.graph->pins : nullptr;
}

}  // namespace kiln::detail::runtime
