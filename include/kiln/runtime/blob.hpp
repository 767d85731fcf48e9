#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "kiln/ops/any_tensor.hpp"

namespace kiln {
namespace detail::runtime {
struct Loan;
}

/// The options of `to_blob`.
struct ToBlobOptions {
  /// Whether to lend the elements as they lie, with any strides, so that nothing is ever copied.
  bool keep_strides = false;
};

/// A tensor's memory, lent to the application by `to_blob`. While the blob or a copy of it lives, Kiln
/// neither changes nor reuses the elements. The application must not change them either.
class Blob {
 public:
  // A move copies, so that no blob is ever empty.
  Blob(const Blob&) = default;
  Blob& operator=(const Blob&) = default;

  /// The first element's address on the device. The elements are there once the blob is ready.
  const void* data() const;
  DType dtype() const;
  Shape shape() const;
  /// For each axis, the distance in elements between neighbours. They are row-major, unless `keep_strides`
  /// was set. Then they are 0 along a broadcast.
  Shape strides() const;

  /// Whether the device has finished computing the elements. On the CPU it always has.
  bool is_ready() const;
  /// Waits until it has, and throws an error that the device found on the way to them.
  void wait() const;

 private:
  friend struct detail::runtime::Loan;

  explicit Blob(std::shared_ptr<const detail::runtime::Loan> loan) : loan_(std::move(loan)) {}

  std::shared_ptr<const detail::runtime::Loan> loan_;
};

namespace detail {

/// What the type of a pointer tells about the elements behind it.
struct Pointee {
  enum class Kind : std::uint8_t {
    opaque,    ///< Untyped bytes, or a class of `bytes` bytes.
    element,   ///< Elements of `dtype`.
    integers,  ///< Integers of `bytes` bytes, for which Kiln has no dtype.
  };

  Kind kind = Kind::opaque;
  /// 0 for untyped bytes.
  std::size_t bytes = 0;
  DType dtype = DType::f32;
};

/// The dtype of a tensor of such memory. An `Error` if the one that is `wanted` contradicts the pointer.
DType blob_dtype(const Pointee& pointee, std::optional<DType> wanted);

AnyTensor from_blob(Executor& executor, const void* data, const TensorSpec& spec,
                    const std::optional<Shape>& strides, std::function<void()> release);
Blob to_blob(const AnyTensor& tensor, const ToBlobOptions& options);

}  // namespace detail
}  // namespace kiln
