#pragma once

#include <Eigen/Core>

#include <cstdint>
#include <span>

#include "runtime/array.hpp"

// Each factorization has a source of its own, since Eigen's templates are slow to compile.
namespace kiln::detail::cpu {

/// One problem of a batch, whose inputs and results are dense and row-major. The factorizations compute in
/// f64, so that each is compiled once.
class Sample {
 public:
  Sample(std::span<const runtime::ArrayRef> inputs, std::span<const runtime::ArrayRef> results,
         std::int64_t index)
      : inputs_(inputs), results_(results), index_(index) {}

  std::size_t result_count() const { return results_.size(); }
  /// The size of a result's axis, which counts from the end.
  Eigen::Index size(std::size_t result, int axis) const { return results_[result]->shape()[axis]; }

  Eigen::MatrixXd input() const;
  /// A result that has one axis for each sample takes a column.
  void set(std::size_t result, const Eigen::MatrixXd& value) const;
  /// The `count` elements of an i32 result.
  std::int32_t* integers(std::size_t result, std::int64_t count) const {
    return reinterpret_cast<std::int32_t*>(results_[result]->data()) + index_ * count;
  }

 private:
  std::span<const runtime::ArrayRef> inputs_;
  std::span<const runtime::ArrayRef> results_;
  std::int64_t index_;
};

template <class T>
using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

void factor_qr(const Sample& sample);
void factor_eigh(const Sample& sample);
void factor_svd(const Sample& sample);

}  // namespace kiln::detail::cpu
