#pragma once

#include <cstddef>
#include <utility>

#include "kiln/core/layout.hpp"
#include "kiln/ops/backend.hpp"
#include "runtime/faults/fault_log.hpp"
#include "runtime/memory/pool.hpp"

namespace kiln::detail::runtime {

/// A tensor on a device: a strided view of a buffer.
class Array : public ops::Value {
 public:
  Array(Ref<Allocation> buffer, const Layout& layout, DType dtype)
      : Value({layout.shape, dtype}), buffer_(std::move(buffer)), layout_(layout) {}

  const Ref<Allocation>& buffer() const { return buffer_; }
  const Layout& layout() const { return layout_; }
  const Strides& strides() const { return layout_.strides; }

  /// The device address of the first element, and of the buffer's element `offset`.
  std::byte* data() const { return address_of(layout_.offset); }
  std::byte* address_of(std::int64_t offset) const {
    return buffer_->address() + offset * static_cast<std::int64_t>(size_of(dtype()));
  }

  /// From `data()` to the end of the last element.
  std::size_t bytes_reached() const {
    return shape().numel() == 0 ? 0 : static_cast<std::size_t>(layout_.reach() + 1) * size_of(dtype());
  }

  /// The checks on the device that these elements depend on.
  CheckRange checks;

  /// Set if this is a cell's value and the next op is to write over a part of it; see `OverwritePolicy`.
  bool is_last_good = false;

  /// The array's slot in the `Trace` that saw it made.
  struct {
    Ref<RefCounted> trace;
    std::size_t slot = 0;
  } stamp;

 private:
  Ref<Allocation> buffer_;
  Layout layout_;
};

using ArrayRef = Ref<Array>;
using Arrays = ops::Results<ArrayRef>;

/// Whether nothing else can see the memory, so that it may be written over.
inline bool is_exclusive(const Ref<Allocation>& buffer) { return buffer.unique() && buffer->is_writable(); }
inline bool is_exclusive(const ArrayRef& array) { return array.unique() && is_exclusive(array->buffer()); }

/// Whether a result with this dense layout would use at least half of the array's buffer. A smaller one must
/// not take the buffer over, since it would keep all of it in use.
inline bool fills_buffer(const Array& array, const Layout& layout) {
  return 2 * static_cast<std::size_t>(layout.shape.numel()) * size_of(array.dtype()) >=
         array.buffer()->bytes();
}

/// Other elements of the same buffer. The layout's offset counts from the buffer's start.
inline ArrayRef view_of(const Array& array, const Layout& layout) {
  return ArrayRef::make(array.buffer(), layout, array.dtype());
}

/// A new `Array` object with the same elements and checks.
inline ArrayRef alias_of(const Array& array) {
  ArrayRef alias = view_of(array, array.layout());
  alias->checks = array.checks;
  return alias;
}

/// Whether the channels lie innermost, and the other axes in their order. There may be gaps, but no repeats.
inline bool is_channels_last(const Layout& layout) {
  if (layout.shape.rank() < 3 || layout.shape[1] == 1) return false;
  std::int64_t inner = layout.strides[1];
  bool has_pixels = false;
  for (int axis = layout.shape.rank() - 1; axis >= 0; --axis) {
    if (axis == 1 || layout.shape[axis] == 1) continue;
    if (inner == 0 || layout.strides[axis] <= inner) return false;
    inner = layout.strides[axis];
    has_pixels = has_pixels || axis > 1;
  }
  return has_pixels;
}

/// The axis order for a result that should be laid out like `array`. It is row-major unless `array` is dense,
/// or a part of a channels-last image.
inline AxisOrder order_like(const Array& array) {
  const Layout& layout = array.layout();
  if (layout.is_dense()) return row_major(layout.shape.rank());
  if (const AxisOrder order = layout.order(); layout.is_dense(order)) return order;
  return is_channels_last(layout) ? channels_last(layout.shape.rank()) : row_major(layout.shape.rank());
}

}  // namespace kiln::detail::runtime
