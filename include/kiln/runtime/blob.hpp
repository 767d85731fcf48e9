#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "kiln/ops/any_tensor.hpp"

namespace kiln {
namespace detail::runtime {
struct SharedArray;
}

struct ToBlobOptions {
  /// Whether to expose the elements with their existing strides, so that nothing is ever copied.
  bool keep_strides = false;
};

/// A tensor's memory, shared with the application by `to_blob`. While the blob or a copy of it lives, Kiln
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
  /// The strides in elements: row-major, unless `keep_strides` was set, when a broadcast axis has 0.
  Shape strides() const;

  /// Whether the device has finished computing the elements. On the CPU it always has.
  bool is_ready() const;
  /// Waits until the elements are computed, and throws any error that the device found in computing them.
  void wait() const;

 private:
  friend struct detail::runtime::SharedArray;

  explicit Blob(std::shared_ptr<const detail::runtime::SharedArray> shared) : shared_(std::move(shared)) {}

  std::shared_ptr<const detail::runtime::SharedArray> shared_;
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
  /// The size of the pointee, or 0 for untyped bytes.
  std::size_t bytes = 0;
  DType dtype = DType::f32;
};

/// The dtype for `from_blob`. Throws an `Error` if `wanted` contradicts the pointer's type.
DType blob_dtype(const Pointee& pointee, std::optional<DType> wanted);

AnyTensor from_blob(Executor& executor, const void* data, const TensorSpec& spec,
                    const std::optional<Shape>& strides, std::function<void()> release);
Blob to_blob(const AnyTensor& tensor, const ToBlobOptions& options);

}  // namespace detail
}  // namespace kiln
