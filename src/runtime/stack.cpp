#include "runtime/stack.hpp"

#include <utility>

#include "core/fail.hpp"
#include "ops/recurrence.hpp"
#include "runtime/attention_call.hpp"

namespace kiln::detail::runtime {
namespace {

ops::Handle wrap_up_to(Executor& level, ops::Handle array) {
  Executor* const below = level.below();
  return below == nullptr ? std::move(array) : level.wrap(wrap_up_to(*below, std::move(array)));
}

Engine* find_engine(Executor& top) {
  Executor* level = &top;
  while (Executor* const below = level->below()) level = below;
  return dynamic_cast<Engine*>(level);
}

}  // namespace

Engine& engine_below(std::string_view op, Executor& top) {
  Engine* const engine = find_engine(top);
  if (engine == nullptr) fail("{}: the backend of {} does not support it", op, top.name());
  return *engine;
}

bool runs_whole(Executor& top, const ops::Call& call, std::span<const ops::Handle> inputs) {
  // The engine tunes the length of the chunks, where there is a choice.
  if (recurrence_in(call.op) != nullptr)
    return find_engine(top) != nullptr &&
           chunk_lengths(inputs[0]->spec().shape, inputs[2]->spec().shape).size() > 1;
  if (std::get_if<TriangularProduct>(std::get_if<Composite>(&call.op)) != nullptr)
    return find_engine(top) != nullptr;
  // The other composite ops gain more by fusing with their neighbours.
  if (attention_in(call.op) == nullptr) return false;
  Engine* const engine = find_engine(top);
  SmallVector<TensorSpec, 4> specs;
  for (const ops::Handle& input : inputs) specs.push_back(input->spec());
  return engine != nullptr && engine->driver().runs_whole(call, specs);
}

Unwrapped unwrap_array(const AnyTensor& tensor) {
  const ops::Handle* handle = &tensor.handle();
  bool exclusive = handle->unique();
  for (Executor* level = &tensor.executor(); level != nullptr; level = level->below()) {
    const ops::Handle* const inner = level->unwrap(**handle);
    if (inner == nullptr) continue;
    // A decorator has no value to give after a failure, and a read says why.
    if (!*inner) level->download(*handle, {});
    handle = inner;
    exclusive = exclusive && handle->unique();
  }
  return {*handle, exclusive};
}

AnyTensor wrap_array(Executor& top, ArrayRef array) { return {wrap_up_to(top, std::move(array)), top}; }

Ref<Buffer> memory_for_update(const AnyTensor& tensor) {
  Engine* const engine = find_engine(tensor.executor());
  if (engine == nullptr) return {};
  const Unwrapped value = unwrap_array(tensor);
  const Array& array = value.array();
  const bool is_writable = value.exclusive && is_exclusive(array.buffer()) &&
                           array.layout().is_dense(order_like(array)) && fills_buffer(array, array.layout());
  return is_writable ? Ref<Buffer>() : engine->allocate(array.spec().bytes());
}

bool is_known_to_have_failed(const AnyTensor& tensor) {
  const ops::Handle* handle = &tensor.handle();
  Executor* level = &tensor.executor();
  for (; level->below() != nullptr; level = level->below()) {
    if (const ops::Handle* const inner = level->unwrap(**handle)) handle = inner;
    if (!*handle) return true;
  }
  auto* const engine = dynamic_cast<Engine*>(level);
  return engine != nullptr && engine->faults().has_failed(static_cast<const Array&>(**handle).checks);
}

void throw_if_failed(const AnyTensor& tensor) {
  if (is_known_to_have_failed(tensor)) tensor.executor().download(tensor.handle(), {});
}

}  // namespace kiln::detail::runtime
