#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "runtime/run/open_product.hpp"

// What prologues and epilogues share in binding their nests.
namespace kiln::detail::runtime {

/// Restates a launch over a matrix's elements as one over its rows and columns.
class MatrixForm {
 public:
  using Lines = TileNest::Lines;

  /// `positions` is an operand that reads or writes the matrix, which is row-major.
  MatrixForm(const NestLaunch& launch, const NestLaunch::Operand& positions, std::int64_t rows,
             std::int64_t columns)
      : launch_(launch), steps_(positions.strides), rows_(rows), columns_(columns) {}

  std::optional<Lines> lines() const {
    if (launch_.rows() * launch_.row_length() != rows_ * columns_) return std::nullopt;
    if (!launch_.nest->reduces) return Lines::none;
    const auto keeps_only = [&](bool columns) {
      for (int axis = 0; axis < launch_.kept_rank; ++axis) {
        if (launch_.sizes[axis] > 1 && (columns ? !is_within_row(axis) : steps_[axis] < columns_))
          return false;
      }
      return launch_.rows() == (columns ? columns_ : rows_);
    };
    if (keeps_only(/*columns=*/true)) return Lines::columns;
    return keeps_only(/*columns=*/false) ? std::optional(Lines::rows) : std::nullopt;
  }

  /// The kept axis comes first. Empty unless each operand has one stride for the rows, and 0 or 1 for the
  /// columns.
  std::optional<NestLaunch> restated(Lines lines) const {
    const int row_axis = lines == Lines::columns ? 1 : 0;
    NestLaunch matrix = launch_;
    matrix.rank = 2;
    matrix.kept_rank = lines == Lines::none ? 2 : 1;
    matrix.sizes[row_axis] = rows_;
    matrix.sizes[1 - row_axis] = columns_;
    for (NestLaunch::Operand& operand : matrix.operands) {
      const std::int64_t column_stride = stride_for(operand, 1);
      const std::int64_t row_stride = stride_for(operand, columns_);
      if (column_stride > 1 || !has_strides(operand, row_stride, column_stride)) return std::nullopt;
      operand.strides[row_axis] = row_stride;
      operand.strides[1 - row_axis] = column_stride;
    }
    return matrix;
  }

 private:
  bool is_within_row(int axis) const { return steps_[axis] * launch_.sizes[axis] <= columns_; }

  /// How far the operand moves while the matrix moves by `step` elements.
  std::int64_t stride_for(const NestLaunch::Operand& operand, std::int64_t step) const {
    for (int axis = 0; axis < launch_.rank; ++axis) {
      if (steps_[axis] <= step && step < steps_[axis] * launch_.sizes[axis])
        return step / steps_[axis] * operand.strides[axis];
    }
    return 0;
  }

  bool has_strides(const NestLaunch::Operand& operand, std::int64_t row_stride,
                   std::int64_t column_stride) const {
    const bool is_flat = row_stride == columns_ * column_stride;
    for (int axis = 0; axis < launch_.rank; ++axis) {
      if (launch_.sizes[axis] == 1) continue;
      const bool is_of_rows = steps_[axis] % columns_ == 0;
      const bool is_of_columns = columns_ % (steps_[axis] * launch_.sizes[axis]) == 0;
      if (!is_of_rows && !is_of_columns && !is_flat) return false;
      if (operand.strides[axis] !=
          (is_of_rows ? steps_[axis] / columns_ * row_stride : steps_[axis] * column_stride))
        return false;
    }
    return true;
  }

  const NestLaunch& launch_;
  NestLaunch::PerAxis steps_;
  std::int64_t rows_;
  std::int64_t columns_;
};

/// An op's inputs with one more array at each of `places`. They are taken from the op's, so that a nest may
/// overwrite them, and put back at the end.
class SplicedInputs {
 public:
  SplicedInputs(std::span<ArrayRef> inputs, std::span<const std::size_t> places, const ArrayRef& added)
      : given_(inputs), places_(places) {
    for (auto next = inputs.begin(); arrays.size() < inputs.size() + places.size();)
      arrays.push_back(is_place(arrays.size()) ? ArrayRef(added) : std::move(*next++));
  }
  SplicedInputs(const SplicedInputs&) = delete;
  SplicedInputs& operator=(const SplicedInputs&) = delete;
  ~SplicedInputs() {
    auto next = given_.begin();
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      if (!is_place(i)) *next++ = std::move(arrays[i]);
    }
  }

  SmallVector<ArrayRef, 8> arrays;

 private:
  bool is_place(std::size_t input) const { return std::ranges::count(places_, input) > 0; }

  std::span<ArrayRef> given_;
  std::span<const std::size_t> places_;
};

}  // namespace kiln::detail::runtime
