#pragma once

#include <vector>

#include "kiln/ir.hpp"

// For kernels in which a thread holds a whole matrix. Their sizes are fixed, so every loop over it is
// unrolled.
namespace kiln::detail::linalg {

using kiln::ir::Builder;
using kiln::ir::Value;
using kiln::ir::Variable;

/// A matrix in one thread's variables.
class Registers {
 public:
  /// `element(row, column)` gives each first value.
  Registers(Builder& k, int rows, int columns, const auto& element) : rows_(rows), columns_(columns) {
    cells_.reserve(static_cast<std::size_t>(rows) * columns);
    for (int i = 0; i < rows * columns; ++i) cells_.push_back(k.var(element(i / columns, i % columns)));
  }

  /// The matrix at `index` of a batch.
  static Registers load(Builder& k, const kiln::ir::Input& batch, const Value& index, int rows, int columns) {
    return {k, rows, columns,
            [&](int i, int j) { return batch[index * (rows * columns) + (i * columns + j)]; }};
  }
  static Registers identity(Builder& k, int rows, int columns) {
    return {k, rows, columns, [](int i, int j) { return i == j ? 1.0 : 0.0; }};
  }

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  Variable& operator()(int row, int column) { return cells_[row * columns_ + column]; }
  Value operator()(int row, int column) const { return cells_[row * columns_ + column]; }

  /// Computes all `element(row, column)` from the old values, and then assigns them.
  void assign(const auto& element) {
    std::vector<Value> values;
    values.reserve(cells_.size());
    for (int i = 0; i < rows_ * columns_; ++i) values.emplace_back(element(i / columns_, i % columns_));
    for (std::size_t i = 0; i < cells_.size(); ++i) cells_[i] = values[i];
  }

  void store(const kiln::ir::Output& batch, const Value& index) const {
    for (int i = 0; i < rows_ * columns_; ++i) batch[index * (rows_ * columns_) + i] = cells_[i];
  }

  /// Divides by the largest magnitude and returns that, so that squares stay in range.
  Value normalize(Builder& k) {
    Variable largest = k.var(0.0);
    for (const Variable& cell : cells_) largest = kiln::ir::max(largest, kiln::ir::abs(cell));
    const Value scale = kiln::ir::select(largest == 0.0, 1.0, largest);
    for (Variable& cell : cells_) cell /= scale;
    return scale;
  }

 private:
  int rows_;
  int columns_;
  std::vector<Variable> cells_;
};

/// The sum of `term(i)` for `i` from `first` up to but not including `end`.
Value total(int first, int end, const auto& term) {
  if (end <= first) return 0.0;
  return end == first + 1 ? Value(term(first)) : total(first, end - 1, term) + term(end - 1);
}

inline void swap_if(const Value& condition, Variable& a, Variable& b) {
  const Value first = a;
  a = kiln::ir::select(condition, b, first);
  b = kiln::ir::select(condition, first, b);
}

/// Turns `a` into the r of its Householder factorization, and returns the first `width` columns of q.
Registers householder(Builder& k, Registers& a, int width);

}  // namespace kiln::detail::linalg
