#pragma once

#include <string_view>

#include "kiln/ops/any_tensor.hpp"
#include "runtime/engine.hpp"

// Ways down a stack of backends to the engine under it, and up again.
namespace kiln::detail::runtime {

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

}  // namespace kiln::detail::runtime
