#include "cpu/linalg/factorize.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"
#include "cpu/isa.hpp"
#include "cpu/linalg/matrices.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::ArrayRef;
using Kind = runtime::MatrixProblem::Kind;

// These two take only blocks, since large matrices are factored by products of such. Eigen's own class would
// not tell where a minor fails.

void factor_cholesky(const Sample& sample) {
  const PaddedMatrix a = sample.input();
  std::int32_t& failure = *sample.integers(1, 1) = 0;
  Eigen::VectorXd row(a.rows());
  for (Index k = 0; k < a.rows(); ++k) {
    double* const column = a[k];
    for (Index j = 0; j < k; ++j) row[j] = a[j][k];
    factor_loops().subtract_product(a.below(k, 0, k), row.data(), column + block_start(k));
    const double root = column[k] = std::sqrt(column[k]);
    a.view().col(k).tail(a.rows() - k - 1) /= root;
    if (failure == 0 && !(root > 0)) failure = static_cast<std::int32_t>(k + 1);
  }
  sample.set(0, a.view());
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

/// The same for one column, whose dense copy makes each step a dot product.
template <class T>
void substitute_column(const runtime::MatrixProblem& problem, const Eigen::Map<RowMajor<T>>& a,
                       Eigen::Map<RowMajor<T>>& x, Index column) {
  const Index size = a.rows();
  Eigen::Matrix<T, 1, Eigen::Dynamic> line = x.col(column);
  for (Index step = 0; step < size; ++step) {
    const Index i = problem.is_upper ? size - 1 - step : step;
    const Index solved = problem.is_upper ? i + 1 : 0;
    line[i] -= a.row(i).segment(solved, step).dot(line.segment(solved, step));
    if (!problem.has_unit_diagonal) line[i] /= a(i, i);
  }
  x.col(column) = line;
}

/// Takes the columns from `first` to `end` in ever narrower strips.
template <class T, int Width>
void substitute_strips(const runtime::MatrixProblem& problem, const Eigen::Map<RowMajor<T>>& a,
                       Eigen::Map<RowMajor<T>>& x, Index first, Index end) {
  for (; first + Width <= end; first += Width)
    (Width == 1 && a.rows() > 32 ? substitute_column<T> : substitute<T, Width>)(problem, a, x, first);
  if constexpr (Width > 1) substitute_strips<T, Width == 4 ? 1 : Width / 2>(problem, a, x, first, end);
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
                   substitute_strips<T, width>(problem, triangle, solution, first,
                                               std::min(first + width, columns));
                 }
               });
}

/// Solves in place for `columns` right-hand sides, or factors if there are none.
void eliminate_in_lanes(const runtime::Array& a, const runtime::Arrays& results, std::int64_t columns) {
  const RealLoops& loops = best_kernels().reals[a.dtype()];
  const std::int64_t size = a.shape()[-1];
  const std::int64_t count = a.shape().numel() / (size * size);
  const auto part_of = [&](const runtime::Array& array, std::int64_t matrix) {
    return array.data() + array.spec().bytes() / count * matrix;
  };
  const std::int64_t lanes = loops.vector_lanes;
  parallel_for(
      ceil_div(count, lanes), grain_for(4 * lanes * size * size * (size + columns)),
      [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t first = begin * lanes; first < end * lanes; first += lanes) {
          loops.eliminate({static_cast<int>(size), static_cast<int>(columns), std::min(lanes, count - first),
                           part_of(a, first), part_of(*results[0], first),
                           reinterpret_cast<std::int32_t*>(part_of(*results[1], first))});
        }
      });
}

}  // namespace

runtime::Arrays factorize(runtime::Engine& engine, const runtime::MatrixProblem& problem,
                          std::span<const ArrayRef> inputs) {
  const Shape& shape = inputs[0]->shape();
  const ArrayRef a = engine.densify(inputs[0], row_major(shape.rank()), inputs[0]->dtype());
  runtime::Arrays results;
  for (const TensorSpec& spec : problem.results)
    results.push_back(engine.allocate(spec, row_major(spec.shape.rank())));
  const bool is_tiny = shape.numel() > 0 && shape[-2] == shape[-1] && shape[-1] <= TinySystems::largest;
  if (problem.kind == Kind::solve) {
    engine.copy(*inputs[1], *results[0]);
    const std::int64_t columns = results[0]->shape()[-1];
    is_tiny&& columns <= TinySystems::largest ? eliminate_in_lanes(*a, results, columns)
                                              : solve_small(*a, *results[0], *results[1]);
    return results;
  }
  if (problem.kind == Kind::lu && is_tiny) {
    eliminate_in_lanes(*a, results, 0);
    return results;
  }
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
                   factorizations.at(static_cast<std::size_t>(problem.kind))({*a, results, index});
               });
  return results;
}

}  // namespace kiln::detail::cpu
