#pragma once

#include <cstddef>
#include <utility>

#include "kiln/core/layout.hpp"
#include "kiln/ops/backend.hpp"
#include "runtime/faults.hpp"
#include "runtime/memory_pool.hpp"

namespace kiln::detail::runtime {

/// A tensor on a device: a strided view of a buffer.
class Array : public ops::Value {
 public:
  Array(Ref<Buffer> buffer, const Layout& layout, DType dtype)
      : Value({layout.shape, dtype}), buffer_(std::move(buffer)), layout_(layout) {}

  const Ref<Buffer>& buffer() const { return buffer_; }
  const Layout& layout() const { return layout_; }
  const Strides& strides() const { return layout_.strides; }

  /// The device address of the first element.
  std::byte* data() const {
    return buffer_->address() + layout_.offset * static_cast<std::int64_t>(size_of(dtype()));
  }

  /// The checks on the device that these elements depend on.
  CheckRange checks;

 private:
  Ref<Buffer> buffer_;
  Layout layout_;
};

using ArrayRef = Ref<Array>;
using Arrays = ops::Results<ArrayRef>;

/// Whether nothing else can see the array's memory, so that it may be written over.
inline bool is_exclusive(const ArrayRef& array) { return array.unique() && array->buffer().unique(); }

/// Other elements of the same buffer. The layout's offset counts from the buffer's start.
inline ArrayRef view_of(const Array& array, const Layout& layout) {
  return ArrayRef::make(array.buffer(), layout, array.dtype());
}

}  // namespace kiln::detail::runtime
