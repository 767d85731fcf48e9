#include "runtime/stack.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "ops/encoded.hpp"
#include "ops/scopes.hpp"
#include "runtime/faults/commit.hpp"
#include "runtime/graph/trace.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::runtime {
namespace {

/// Wraps a handle of `from`, or of the lowest executor if that is null, into one of `level`.
ops::Handle wrap_up_to(Executor& level, ops::Handle handle, const Executor* from = nullptr) {
  Executor* const below = &level != from ? level.below() : nullptr;
  if (below == nullptr) return handle;
  return level.wrap(wrap_up_to(*below, std::move(handle), from));
}

/// A tensor's handle at some level of its stack.
struct Level {
  Executor* executor;
  const ops::Handle* handle;

  /// Null unless the executor queues its ops.
  Promise* promise() const { return executor->fuses() ? static_cast<Promise*>(handle->get()) : nullptr; }
};

/// Goes down to the first executor that queues its ops, or else to the lowest.
Level queue_level(const AnyTensor& tensor) {
  Level level{&tensor.executor(), &tensor.handle()};
  for (Executor* below = nullptr; !level.executor->fuses(); level.executor = below) {
    below = level.executor->below();
    if (below == nullptr) break;
    if (const ops::Handle* const inner = level.executor->unwrap(**level.handle)) level.handle = inner;
  }
  return level;
}

/// Unwraps to the lowest executor, computing a queued tensor. The handle is empty if the computation failed.
Level lowest_level(const AnyTensor& tensor) {
  Level level{&tensor.executor(), &tensor.handle()};
  for (; *level.handle && level.executor->below() != nullptr; level.executor = level.executor->below()) {
    if (const ops::Handle* const inner = level.executor->unwrap(**level.handle)) level.handle = inner;
  }
  return level;
}

Verdict verdict_of(const AnyTensor& tensor) {
  const auto [executor, handle] = lowest_level(tensor);
  if (!*handle) return Verdict::failed;
  auto* const engine = dynamic_cast<Engine*>(executor);
  return engine != nullptr ? engine->faults().verdict(static_cast<const Array&>(**handle).checks)
                           : Verdict::passed;
}

}  // namespace

Engine* find_engine(Executor& top) { return dynamic_cast<Engine*>(&bottom_of(top)); }

Engine& engine_below(std::string_view op, Executor& top) {
  Engine* const engine = find_engine(top);
  if (engine == nullptr) fail("{}: the backend of {} does not support it", op, top.name());
  return *engine;
}

AnyTensor unwrap_to_queue(const AnyTensor& tensor) {
  if (input_observer != nullptr) input_observer->on_input(tensor);
  const auto [executor, handle] = queue_level(tensor);
  return {*handle, *executor};
}

AnyTensor wrap_from_queue(Executor& top, AnyTensor tensor) {
  const Executor* const level = &tensor.executor();
  return {wrap_up_to(top, std::move(tensor).handle(), level), top};
}

Unwrapped unwrap_array(const AnyTensor& tensor) {
  const ops::Handle* handle = &tensor.handle();
  bool exclusive = handle->unique();
  for (Executor* level = &tensor.executor(); level != nullptr; level = level->below()) {
    const ops::Handle* const inner = level->unwrap(**handle);
    if (inner == nullptr) continue;
    // A decorator has no inner value after a failure, and `download` throws the reason.
    if (!*inner) level->download(*handle, {});
    handle = inner;
    exclusive = exclusive && handle->unique();
  }
  return {*handle, exclusive};
}

AnyTensor wrap_array(Executor& top, ArrayRef array) { return {wrap_up_to(top, std::move(array)), top}; }

Ref<Allocation> memory_for_update(const AnyTensor& tensor) {
  Engine* const engine = find_engine(tensor.executor());
  if (engine == nullptr) return {};
  const Unwrapped value = unwrap_array(tensor);
  const Array& array = value.array();
  // A trace reads a cell through an alias, which gives way to the update.
  const int owners = thread_modes.trace != nullptr ? 2 : 1;
  const bool is_writable = value.exclusive && array.buffer().use_count() <= owners &&
                           array.buffer()->is_writable() && array.layout().is_dense(order_like(array)) &&
                           fills_buffer(array, array.layout());
  return is_writable ? Ref<Allocation>() : engine->allocate(array.spec().bytes());
}

bool is_known_to_have_failed(const AnyTensor& tensor) { return verdict_of(tensor) == Verdict::failed; }

void throw_if_failed(const AnyTensor& tensor) {
  if (is_known_to_have_failed(tensor)) tensor.executor().download(tensor.handle(), {});
}

bool has_succeeded(const AnyTensor& tensor) {
  if (tensor.is_encoded()) return std::ranges::all_of(Encoded::of(tensor).parts(), has_succeeded);
  const Verdict verdict = verdict_of(tensor);
  if (verdict != Verdict::open) return verdict == Verdict::passed;
  return find_engine(tensor.executor())->faults().passes(unwrap_array(tensor).array().checks);
}

bool is_queued(const AnyTensor& tensor) {
  const Promise* const promise = queue_level(tensor).promise();
  return promise != nullptr && promise->is_pending();
}

const Array* computed_array(const AnyTensor& tensor) {
  if (is_queued(tensor)) return nullptr;
  const auto [executor, handle] = lowest_level(tensor);
  return dynamic_cast<Engine*>(executor) != nullptr ? static_cast<const Array*>(handle->get()) : nullptr;
}

AnyTensor outcome_of_update(const AnyTensor& previous, const AnyTensor& next, OnFailure on_failure) {
  Executor& top = next.executor();
  // The device can select only between plain tensors of one spec and executor, so the host decides here.
  if (previous.is_encoded() || next.is_encoded() || &previous.executor() != &top ||
      previous.spec() != next.spec())
    return on_failure == OnFailure::keep_aside || has_succeeded(next) ? next : previous;

  const Level level = queue_level(next);
  if (Promise* const promise = level.promise()) {
    if (ops::Handle chosen = promise->or_else(*queue_level(previous).handle, on_failure))
      return {wrap_up_to(top, std::move(chosen), level.executor), top};
  }
  if (on_failure == OnFailure::keep_aside) return next;
  const Verdict verdict = verdict_of(next);
  if (verdict == Verdict::passed || is_known_to_have_failed(previous)) return next;
  if (verdict == Verdict::failed) {
    if (thread_modes.trace != nullptr) thread_modes.trace->abandon();
    return previous;
  }
  Update update{unwrap_array(previous).share(), unwrap_array(next).share()};
  commit(*find_engine(top), {&update, 1});
  return wrap_array(top, std::move(update.next));
}

AnyTensor salvage(const AnyTensor& failed) {
  Executor& top = failed.executor();
  const Level level = queue_level(failed);
  AnyTensor kept = failed;
  if (!*lowest_level(failed).handle) {
    const ops::Handle& inner = level.promise()->kept_aside();
    if (!inner) return {};
    kept = {wrap_up_to(top, level.executor->wrap(inner), level.executor), top};
  }
  const Array* const array = computed_array(kept);
  return array != nullptr ? wrap_array(top, view_of(*array, array->layout())) : kept;
}

AnyTensor screen(std::span<AnyTensor* const> tensors) {
  Executor& top = tensors[0]->executor();
  Engine* const engine = find_engine(top);
  if (engine == nullptr || engine->traits().synchronous) return {};
  // A replay may get arguments that depend on checks, even if this call's do not.
  const auto has_passed = [](const AnyTensor* tensor) { return verdict_of(*tensor) == Verdict::passed; };
  if (thread_modes.trace == nullptr && std::ranges::all_of(tensors, has_passed)) return {};

  std::vector<ArrayRef> arrays;
  for (const AnyTensor* const tensor : tensors) arrays.push_back(unwrap_array(*tensor).share());
  Arrays screened = screen(*engine, arrays);
  for (std::size_t i = 0; i < tensors.size(); ++i) *tensors[i] = wrap_array(top, std::move(screened[i]));
  return wrap_array(top, std::move(screened.back()));
}

}  // namespace kiln::detail::runtime
