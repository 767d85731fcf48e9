#pragma once

#include <cstdint>

#include "cpu/thread_pool.hpp"
#include "cpu/tuned_call.hpp"

// The batches of an `ops::Matmul`.
namespace kiln::detail::cpu {

/// Where matrix `number` of a batch starts.
inline std::int64_t batch_offset(const Layout& layout, std::int64_t number) {
  std::int64_t offset = 0;
  for (int axis = layout.shape.rank() - 3; axis >= 0; --axis) {
    offset += number % layout.shape[axis] * layout.strides[axis];
    number /= layout.shape[axis];
  }
  return offset;
}

/// A batch of matrices whose rows or columns are contiguous.
class Factor {
 public:
  Factor(const TunedCall& call, std::size_t index, DType dtype) : call_(call), array_(call.inputs[index]) {
    if (array_->dtype() != dtype || (!is_contiguous(-1, -2) && !is_contiguous(-2, -1))) copy(dtype);
    // A dense column is both, and a product reads it faster as one line.
    const bool is_column = index == 1 && array_->shape()[-1] == 1 && is_contiguous(-2, -1);
    row_major_ = is_contiguous(-1, -2) && !is_column;
    const int along = row_major_ ? -1 : -2;
    const int across = row_major_ ? -2 : -1;
    stride_ = array_->shape()[across] == 1 ? array_->shape()[along] : array_->strides()[across];
  }

  Matrix block(std::int64_t number, std::int64_t row, std::int64_t column) const {
    const std::int64_t within = row_major_ ? row * stride_ + column : column * stride_ + row;
    const Layout& layout = array_->layout();
    return {array_->address_of(layout.offset + batch_offset(layout, number) + within), stride_, row_major_,
            array_->dtype()};
  }

  /// The elements from one matrix to the next along the batch's last axis.
  std::int64_t batch_step() const { return array_->shape().rank() > 2 ? array_->strides()[-3] : 0; }

 private:
  bool is_contiguous(int along, int across) const {
    const auto& [shape, strides, offset] = array_->layout();
    return (shape[along] == 1 || strides[along] == 1) &&
           (shape[across] == 1 || strides[across] >= shape[along]);
  }

  /// A matrix that the batch repeats is copied once, and contiguous columns stay so.
  void copy(DType dtype) {
    const Shape shape = array_->shape();
    Layout distinct = array_->layout();
    for (int axis = 0; axis < shape.rank() - 2; ++axis) {
      if (distinct.strides[axis] == 0) distinct.shape[axis] = 1;
    }
    AxisOrder order = row_major(shape.rank());
    if (!is_contiguous(-1, -2) && is_contiguous(-2, -1)) std::swap(order[-1], order[-2]);
    const runtime::ArrayRef dense = call_.engine.densify(view_of(*array_, distinct), order, dtype);
    array_ = view_of(*dense, dense->layout().expanded(shape));
  }

  const TunedCall& call_;
  runtime::ArrayRef array_;
  bool row_major_ = true;
  std::int64_t stride_ = 0;
};

/// Calls `body` with the number of each matrix of `result`, in which an element costs `depth` multiply-adds.
/// Threads take whole matrices of a batch of small ones, and otherwise `body` shares each matrix out itself.
void for_matrices(const Shape& result, std::int64_t depth, const auto& body) {
  const std::int64_t batch = result.numel() / (result[-2] * result[-1]);
  const std::int64_t cost = result[-2] * result[-1] * depth;
  parallel_for(batch, cost < 1 << 21 ? grain_for(cost / 4 + 1) : batch,
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t matrix = begin; matrix < end; ++matrix) body(matrix);
               });
}

}  // namespace kiln::detail::cpu
