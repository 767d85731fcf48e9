#include "runtime/stack.hpp"

#include <utility>

#include "core/fail.hpp"

namespace kiln::detail::runtime {
namespace {

ops::Handle wrap_up_to(Executor& level, ops::Handle array) {
  Executor* const below = level.below();
  return below == nullptr ? std::move(array) : level.wrap(wrap_up_to(*below, std::move(array)));
}

}  // namespace

Engine& engine_below(std::string_view op, Executor& top) {
  Executor* level = &top;
  while (Executor* const below = level->below()) level = below;
  auto* const engine = dynamic_cast<Engine*>(level);
  if (engine == nullptr) fail("{}: the backend of {} does not support it", op, top.name());
  return *engine;
}

Unwrapped unwrap_array(const AnyTensor& tensor) {
  const ops::Handle* handle = &tensor.handle();
  bool exclusive = handle->unique();
  for (Executor* level = &tensor.executor(); level != nullptr; level = level->below()) {
    const ops::Handle& inner = level->unwrap(*handle);
    // A decorator has no value to give after a failure, and a read says why.
    if (!inner) level->download(*handle, {});
    handle = &inner;
    exclusive = exclusive && handle->unique();
  }
  return {*handle, exclusive};
}

AnyTensor wrap_array(Executor& top, ArrayRef array) { return {wrap_up_to(top, std::move(array)), top}; }

bool is_known_to_have_failed(const AnyTensor& tensor) {
  const ops::Handle* handle = &tensor.handle();
  Executor* level = &tensor.executor();
  for (; level->below() != nullptr; level = level->below()) {
    handle = &level->unwrap(*handle);
    if (!*handle) return true;
  }
  auto* const engine = dynamic_cast<Engine*>(level);
  return engine != nullptr && engine->faults().has_failed(static_cast<const Array&>(**handle).checks);
}

}  // namespace kiln::detail::runtime
