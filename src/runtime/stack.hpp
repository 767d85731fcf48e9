#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"
#include "runtime/engine.hpp"

// Helpers that unwrap a tensor through a stack of backends down to the engine, and wrap it again.
namespace kiln::detail::runtime {

/// What becomes of a cell whose next value fails.
enum class OnFailure : std::uint8_t {
  /// The cell keeps its previous value.
  revert,
  /// The cell takes the failed value, at no cost to the device. Its owner can `salvage` the elements that the
  /// update was not meant to change.
  keep_aside,
};

/// The handle of a backend that queues its ops.
class Promise : public ops::Value {
 public:
  using Value::Value;

  /// Whether the op that computes the value is still queued.
  virtual bool is_pending() const = 0;
  /// A handle to this value that follows `on_failure` if the op fails. Null unless this is pending.
  virtual ops::Handle or_else(const ops::Handle& previous, OnFailure on_failure) = 0;
  /// What `OnFailure::keep_aside` has kept, as a handle of the backend below.
  virtual const ops::Handle& kept_aside() const = 0;
};

/// Null if the stack does not end in an engine.
Engine* find_engine(Executor& top);

/// The engine under `top`. Throws an `Error` that names `op` if there is none.
Engine& engine_below(std::string_view op, Executor& top);

/// The tensor without its history, on the fusing executor of its stack, or else on the lowest executor. Ops
/// on the result skip the overhead of the decorators above.
AnyTensor unwrap_to_queue(const AnyTensor& tensor);
AnyTensor wrap_from_queue(Executor& top, AnyTensor tensor);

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

/// A buffer for the tensor's next value, or null if an op can update the tensor in place.
Ref<Allocation> memory_for_update(const AnyTensor& tensor);

/// Computes the tensor if it is still queued, but neither waits for the device nor throws the failure.
bool is_known_to_have_failed(const AnyTensor& tensor);

/// Throws the tensor's error if it `is_known_to_have_failed`.
void throw_if_failed(const AnyTensor& tensor);

/// Computes the tensor, and waits for the device if it depends on an open check. Does not throw the failure.
bool has_succeeded(const AnyTensor& tensor);

bool is_queued(const AnyTensor& tensor);

/// The tensor's array if it has been computed, else null. Runs no queue.
const Array* computed_array(const AnyTensor& tensor);

/// The value of a cell that holds `previous` and is set to `next`. It may lack their autodiff history.
AnyTensor outcome_of_update(const AnyTensor& previous, const AnyTensor& next, OnFailure on_failure);

/// Recovers a valid tensor from a value that failed under `OnFailure::keep_aside`. Undefined if none is left.
AnyTensor salvage(const AnyTensor& failed);

/// `runtime::screen` for tensors of one device, which it replaces in place. Returns their verdict flag, or an
/// undefined tensor if they cannot fail unnoticed.
AnyTensor screen(std::span<AnyTensor* const> tensors);

}  // namespace kiln::detail::runtime
