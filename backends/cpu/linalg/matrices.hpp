#pragma once

#include <Eigen/Core>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include "cpu/kernels/factors.hpp"
#include "runtime/array.hpp"

// The factorizations compute in f64, so that each is compiled once.
namespace kiln::detail::cpu {

using Eigen::Index;

template <class T>
using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using MatrixView = Eigen::Map<Eigen::MatrixXd, 0, Eigen::OuterStride<>>;

template <class T>
Eigen::Map<RowMajor<T>> matrix_in(const runtime::Array& array, std::int64_t index, Index rows,
                                  Index columns) {
  return {reinterpret_cast<T*>(array.data()) + index * rows * columns, rows, columns};
}

const FactorLoops& factor_loops();

/// The start of the block that holds a row.
inline Index block_start(Index row) { return row / Columns::block * Columns::block; }

/// A matrix of zeros, with room for whole blocks of rows. It moves but is not copied, since its columns start
/// on cache lines.
class PaddedMatrix {
 public:
  PaddedMatrix(Index rows, Index columns);

  Index rows() const { return rows_; }
  Index columns() const { return all_.count; }
  double* operator[](Index column) const { return all_[column]; }
  MatrixView view() const { return {all_.data, rows_, all_.count, Eigen::OuterStride<>(all_.pitch)}; }
  /// `count` columns, from the block that holds `row` down.
  Columns below(Index row, Index column, Index count) const {
    return {all_[column] + block_start(row), all_.rows - block_start(row), count, all_.pitch};
  }

  /// Divides by a power of two, which it returns, so that no square overflows.
  double normalize() const;

 private:
  Index rows_;
  Columns all_;
  std::unique_ptr<double[]> memory_;
};

/// One problem of a batch, whose inputs and results are dense and row-major.
class Sample {
 public:
  Sample(const runtime::Array& input, std::span<const runtime::ArrayRef> results, std::int64_t index)
      : input_(input), results_(results), index_(index) {}

  std::size_t result_count() const { return results_.size(); }
  /// The size of a result's axis, which counts from the end.
  Index size(std::size_t result, int axis) const { return results_[result]->shape()[axis]; }

  DType dtype() const { return input_.dtype(); }
  PaddedMatrix input() const;
  /// Copies the input to the first result, which has its shape.
  template <class T>
  Eigen::Map<RowMajor<T>> input_in_result() const {
    const Index rows = size(0, -2);
    const Index columns = size(0, -1);
    auto result = matrix_in<T>(*results_[0], index_, rows, columns);
    std::copy_n(matrix_in<T>(input_, index_, rows, columns).data(), rows * columns, result.data());
    return result;
  }
  /// A result that has one axis for each sample takes a column.
  void set(std::size_t result, const Eigen::Ref<const Eigen::MatrixXd>& value) const;
  /// The `count` elements of an i32 result.
  std::int32_t* integers(std::size_t result, std::int64_t count) const {
    return reinterpret_cast<std::int32_t*>(results_[result]->data()) + index_ * count;
  }

 private:
  const runtime::Array& input_;
  std::span<const runtime::ArrayRef> results_;
  std::int64_t index_;
};

void factor_lu(const Sample& sample);
void factor_qr(const Sample& sample);
void factor_eigh(const Sample& sample);
void factor_svd(const Sample& sample);

/// Turns the right-hand sides in `x` into the solutions, for a batch of small dense systems.
void solve_small(const runtime::Array& a, const runtime::Array& x, const runtime::Array& failures);

}  // namespace kiln::detail::cpu
