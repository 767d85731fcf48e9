#include "cpu/linalg/factorize.hpp"

#include <algorithm>
#include <cmath>

#include <array>
#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"
#include "cpu/linalg/matrices.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using Eigen::Index;
using runtime::ArrayRef;
using Kind = runtime::MatrixProblem::Kind;

template <class T>
Eigen::Map<RowMajor<T>> matrix_in(const runtime::Array& array, std::int64_t index, Index rows,
                                  Index columns) {
  return {reinterpret_cast<T*>(array.data()) + index * rows * columns, rows, columns};
}

// These three take only blocks, since large matrices are factored by products of such. Eigen's own classes
// would not tell where a minor fails, or take a matrix that is not square.

void factor_cholesky(const Sample& sample) {
  RowMajor<double> a = sample.input();
  std::int32_t& failure = *sample.integers(1, 1) = 0;
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index j = 0; j <= i; ++j) {
      const double rest = a(i, j) - a.row(i).head(j).dot(a.row(j).head(j));
      a(i, j) = j < i ? rest / a(j, j) : std::sqrt(rest);
    }
    if (failure == 0 && !(a(i, i) > 0)) failure = static_cast<std::int32_t>(i + 1);
  }
  sample.set(0, a);
}

void factor_lu(const Sample& sample) {
  Eigen::MatrixXd a = sample.input();
  const Index steps = std::min(a.rows(), a.cols());
  for (Index k = 0; k < steps; ++k) {
    const Index below = a.rows() - k - 1;
    Index pivot = 0;
    a.col(k).tail(below + 1).cwiseAbs().maxCoeff(&pivot);
    sample.integers(1, steps)[k] = static_cast<std::int32_t>(k + pivot + 1);
    a.row(k).swap(a.row(k + pivot));
    if (a(k, k) != 0) a.col(k).tail(below) /= a(k, k);
    for (Index j = k + 1; j < a.cols(); ++j) a.col(j).tail(below) -= a.col(k).tail(below) * a(k, j);
  }
  sample.set(0, a);
}

/// Substitutes in place, for a strip of columns that stays in registers while it sums over the solved rows.
template <class T, int Width>
void substitute(const runtime::MatrixProblem& problem, const Eigen::Map<RowMajor<T>>& a,
                Eigen::Map<RowMajor<T>>& x, Index first) {
  const Index size = a.rows();
  for (Index step = 0; step < size; ++step) {
    const Index i = problem.is_upper ? size - 1 - step : step;
    const Index solved = problem.is_upper ? i + 1 : 0;
    Eigen::Matrix<T, 1, Width> row = x.template block<1, Width>(i, first);
    for (Index j = solved; j < solved + step; ++j) row -= a(i, j) * x.template block<1, Width>(j, first);
    if (!problem.has_unit_diagonal) row /= a(i, i);
    x.template block<1, Width>(i, first) = row;
  }
}

template <class T>
void solve_triangular(const runtime::MatrixProblem& problem, const runtime::Array& a,
                      const runtime::Array& x) {
  constexpr int width = 128 / sizeof(T);
  const Index size = x.shape()[-2];
  const Index columns = x.shape()[-1];
  const auto strips = ceil_div<Index>(columns, width);
  parallel_for(x.shape().numel() / (size * columns) * strips, grain_for(size * size * width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t item = begin; item < end; ++item) {
                   const auto triangle = matrix_in<T>(a, item / strips, size, size);
                   auto solution = matrix_in<T>(x, item / strips, size, columns);
                   const Index first = item % strips * width;
                   if (first + width <= columns) {
                     substitute<T, width>(problem, triangle, solution, first);
                   } else {
                     for (Index column = first; column < columns; ++column)
                       substitute<T, 1>(problem, triangle, solution, column);
                   }
                 }
               });
}

}  // namespace

Eigen::MatrixXd Sample::input() const {
  const runtime::Array& array = *inputs_[0];
  const Index rows = array.shape()[-2];
  const Index columns = array.shape()[-1];
  if (array.dtype() == DType::f64) return matrix_in<double>(array, index_, rows, columns);
  return matrix_in<float>(array, index_, rows, columns).cast<double>();
}

void Sample::set(std::size_t result, const Eigen::MatrixXd& value) const {
  const runtime::Array& array = *results_[result];
  if (array.dtype() == DType::f64) {
    matrix_in<double>(array, index_, value.rows(), value.cols()) = value;
  } else {
    matrix_in<float>(array, index_, value.rows(), value.cols()) = value.cast<float>();
  }
}

runtime::Arrays factorize(runtime::Engine& engine, const runtime::MatrixProblem& problem,
                          std::span<const ArrayRef> inputs) {
  const Shape& shape = inputs[0]->shape();
  const ArrayRef a = engine.densify(inputs[0], row_major(shape.rank()), inputs[0]->dtype());
  runtime::Arrays results;
  for (const TensorSpec& spec : problem.results)
    results.push_back(engine.allocate(spec, row_major(spec.shape.rank())));
  if (problem.kind == Kind::solve_triangular) {
    engine.copy(*inputs[1], *results[0]);
    (a->dtype() == DType::f64 ? solve_triangular<double> : solve_triangular<float>)(problem, *a, *results[0]);
    return results;
  }

  constexpr std::array factorizations{factor_cholesky, factor_lu, factor_qr, factor_eigh, factor_svd};
  const std::int64_t cost = 8 * shape[-2] * shape[-1] * std::min(shape[-2], shape[-1]);
  parallel_for(sub_shape(shape, 0, shape.rank() - 2).numel(), grain_for(cost),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t index = begin; index < end; ++index)
                   factorizations.at(static_cast<std::size_t>(problem.kind))({{&a, 1}, results, index});
               });
  return results;
}

}  // namespace kiln::detail::cpu
