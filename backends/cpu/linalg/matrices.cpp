#include "cpu/linalg/matrices.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cpu/isa.hpp"
#include "cpu/scratch.hpp"

namespace kiln::detail::cpu {
namespace {

/// Columns that are a power of two apart would compete for the same sets of the cache.
Index pitch_for(Index rows) { return rows % 128 == 0 ? rows + Columns::block : rows; }

}  // namespace

const FactorLoops& factor_loops() {
  static const FactorLoops& loops = best_kernels().factors;
  return loops;
}

PaddedMatrix::PaddedMatrix(Index rows, Index columns)
    : rows_(rows),
      all_{nullptr, round_up(rows, Columns::block), columns, pitch_for(round_up(rows, Columns::block))},
      memory_(std::make_unique<double[]>(all_.pitch * columns + Columns::block)) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory_.get());
  all_.data = memory_.get() + (round_up(address, cache_line_bytes) - address) / sizeof(double);
}

double PaddedMatrix::normalize() const {
  const double largest = view().cwiseAbs().maxCoeff();
  // The squares of elements of a usual size are far from both ends of the range.
  if (!std::isfinite(largest) || largest == 0 || (largest > 1e-9 && largest < 1e9)) return 1;
  const double scale = std::ldexp(1.0, std::ilogb(largest));
  view() /= scale;
  return scale;
}

PaddedMatrix Sample::input() const {
  PaddedMatrix a(input_.shape()[-2], input_.shape()[-1]);
  const auto load = [&]<class T>() {
    const auto source = matrix_in<T>(input_, index_, a.rows(), a.columns());
    // A few rows at a time stay in the cache while they are transposed.
    for (Index row = 0; row < a.rows(); row += Columns::block) {
      const Index count = std::min(Columns::block, a.rows() - row);
      a.view().middleRows(row, count) = source.middleRows(row, count).template cast<double>();
    }
  };
  input_.dtype() == DType::f64 ? load.operator()<double>() : load.operator()<float>();
  return a;
}

void Sample::set(std::size_t result, const Eigen::Ref<const Eigen::MatrixXd>& value) const {
  const runtime::Array& array = *results_[result];
  if (array.dtype() == DType::f64) {
    matrix_in<double>(array, index_, value.rows(), value.cols()) = value;
  } else {
    matrix_in<float>(array, index_, value.rows(), value.cols()) = value.cast<float>();
  }
}

}  // namespace kiln::detail::cpu
