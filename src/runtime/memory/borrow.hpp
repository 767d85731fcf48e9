#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "kiln/runtime/blob.hpp"
#include "runtime/engine.hpp"

// Memory that Kiln and the application share without a copy. `op` names the caller in errors.
namespace kiln::detail::runtime {

/// The layout of `spec` with these strides, or row-major. Refuses a bad spec, strides of another rank, a
/// negative stride, and a span of bytes that does not fit in 63 bits.
Layout checked_layout(std::string_view op, const TensorSpec& spec, const std::optional<Shape>& strides);

/// Wraps the application's memory as an untracked, read-only tensor of `top`. `layout` comes from
/// `checked_layout`. Refuses a null or misaligned address unless the tensor is empty. Unless this throws,
/// `release` is called when the device has finished with the memory. Without `release`, the tensor is a copy,
/// which is complete when this returns.
AnyTensor borrow_memory(std::string_view op, Executor& top, std::byte* address, const Layout& layout,
                        DType dtype, std::function<void()> release);

/// What a `Blob` holds.
struct SharedArray {
  Engine& engine;
  /// An extra reference to the buffer, which keeps ops and graphs from overwriting it.
  ArrayRef array;
  /// Null if the array had been computed by the time of `to_blob`.
  std::unique_ptr<Completion> completion;

  /// Computes the tensor if it is still queued, and throws if it is known to have failed.
  static Blob to_blob(std::string_view op, const AnyTensor& tensor, const ToBlobOptions& options);
  static const SharedArray& of(const Blob& blob) { return *blob.shared_; }
};

}  // namespace kiln::detail::runtime
