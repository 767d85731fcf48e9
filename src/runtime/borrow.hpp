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

/// An untracked tensor of `top` that reads the application's memory and never writes it. `layout` comes from
/// `checked_layout`. Refuses null and an address that is not aligned to the element, unless the tensor is
/// empty. Unless this throws, `release` is called when the device has finished with the memory. If it is
/// empty, the tensor is a copy, which the device has made by the time this returns.
AnyTensor borrow_memory(std::string_view op, Executor& top, std::byte* address, const Layout& layout,
                        DType dtype, std::function<void()> release);

/// What a `Blob` holds.
struct Loan {
  Engine& engine;
  /// A reference of its own to the buffer, which keeps ops and graphs from writing over it.
  ArrayRef array;
  /// Null if the array had been computed by the time of the loan.
  std::unique_ptr<Completion> completion;

  /// Computes the tensor if it is still queued, and throws if that is known to have failed.
  static Blob lend(std::string_view op, const AnyTensor& tensor, const ToBlobOptions& options);
  static const Loan& of(const Blob& blob) { return *blob.loan_; }
};

}  // namespace kiln::detail::runtime
