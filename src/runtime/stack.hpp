#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"
#include "runtime/engine.hpp"

// Ways down a stack of backends to the engine under it, and up again.
namespace kiln::detail::runtime {

/// What becomes of a cell whose next value fails.
enum class OnFailure : std::uint8_t {
  /// It has its previous value.
  revert,
  /// It has the failed value, from which its owner can `salvage` the elements that the update was not to
  /// change.
  /// That costs the device nothing.
  keep_aside,
};

/// The handle of a backend that queues its ops.
class Promise : public ops::Value {
 public:
  using Value::Value;

  /// Whether its op is still queued.
  virtual bool is_pending() const = 0;
  /// A handle that will have this value, or else what `on_failure` makes of `previous`. Null if this one is
  /// not pending.
  virtual ops::Handle or_else(const ops::Handle& previous, OnFailure on_failure) = 0;
  /// What `OnFailure::keep_aside` has kept, as a handle of the backend below.
  virtual const ops::Handle& kept_aside() const = 0;
};

/// Null if the stack does not end in an engine.
Engine* find_engine(Executor& top);

/// An `Error` that names `op` if the stack does not end in an engine.
Engine& engine_below(std::string_view op, Executor& top);

/// Whether the device under `top` has a way of its own to run a composite op.
bool runs_whole(Executor& top, const ops::Call& call, std::span<const ops::Handle> inputs);

/// A tensor's array. It is valid as long as the tensor is.
struct Unwrapped {
  const ops::Handle& handle;
  /// Whether the array can be reached through this one tensor object only.
  bool exclusive;

  const Array& array() const { return static_cast<const Array&>(*handle); }
  ArrayRef share() const { return ArrayRef::downcast(handle); }
};

/// Computes the tensor if it is still queued, and throws if that has failed.
Unwrapped unwrap_array(const AnyTensor& tensor);

/// An untracked tensor of `top` around an array.
AnyTensor wrap_array(Executor& top, ArrayRef array);

/// A buffer for the tensor's next value, or null if an op can write that over the present one.
Ref<Buffer> memory_for_update(const AnyTensor& tensor);

/// Computes the tensor if it is still queued. Does not wait for the device, and reports nothing.
bool is_known_to_have_failed(const AnyTensor& tensor);

/// The same, but throws the failure.
void throw_if_failed(const AnyTensor& tensor);

/// Computes the tensor, and waits for the device if it depends on an open check. It reports nothing.
bool has_succeeded(const AnyTensor& tensor);

/// Whether the op that computes the tensor has yet to run.
bool is_queued(const AnyTensor& tensor);

/// The tensor's array if it has been computed, else null. Runs no queue.
const Array* computed_array(const AnyTensor& tensor);

/// What a cell that holds `previous` is to hold after it is given `next`. It may lack the history of either.
AnyTensor outcome_of_update(const AnyTensor& previous, const AnyTensor& next, OnFailure on_failure);

/// A cell's failed value under `OnFailure::keep_aside`, as a sound tensor. Undefined if nothing is left of
/// it.
AnyTensor salvage(const AnyTensor& failed);

/// `runtime::screen` for tensors of one device, which it replaces. It returns their flag, or an undefined
/// tensor if they cannot fail unnoticed.
AnyTensor screen(std::span<AnyTensor* const> tensors);

}  // namespace kiln::detail::runtime
