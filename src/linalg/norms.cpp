#include "kiln/linalg/norms.hpp"

#include <cmath>

#include "kiln/array/arranging.hpp"
#include "kiln/core/layout.hpp"
#include "kiln/linalg/solvers.hpp"
#include "linalg/arguments.hpp"
#include "ops/complex.hpp"

namespace kiln::detail::linalg {
namespace {

/// The cheapest way to bracket a chain, by dynamic programming.
class Chain {
 public:
  explicit Chain(const AnyTensors& matrices) : matrices_(matrices), best_(matrices.size() * matrices.size()) {
    for (std::size_t length = 1; length < matrices.size(); ++length) {
      for (std::size_t first = 0, last = length; last < matrices.size(); ++first, ++last) {
        at(first, last).cost = infinite;
        for (std::size_t cut = first; cut < last; ++cut) {
          const double cost =
              at(first, cut).cost + at(cut + 1, last).cost + size(first, 0) * size(cut, 1) * size(last, 1);
          if (cost < at(first, last).cost) at(first, last) = {cost, cut};
        }
      }
    }
  }

  AnyTensor product_of(std::size_t first, std::size_t last) {
    if (first == last) return cast_down(matrices_[first]);
    const std::size_t cut = at(first, last).cut;
    return matmul(product_of(first, cut), product_of(cut + 1, last));
  }

 private:
  struct Choice {
    double cost = 0;
    std::size_t cut = 0;
  };

  Choice& at(std::size_t first, std::size_t last) { return best_[first * matrices_.size() + last]; }
  double size(std::size_t matrix, int axis) const {
    return static_cast<double>(matrices_[matrix].shape()[axis]);
  }

  const AnyTensors& matrices_;
  std::vector<Choice> best_;
};

}  // namespace

AnyTensor matrix_norm(const AnyTensor& a, const NormOrder& ord, const Axes& dims, bool keepdim) {
  if (dims.rank() != 2 || a.rank() < 2) fail("matrix_norm: expected two axes of {}, got {}", a.shape(), dims);
  const AxisSet axes = axis_set("matrix_norm", dims, a.shape());
  if (ord.name == "fro") return vector_norm(a, 2, dims, keepdim);
  const double order = std::abs(ord.number);
  if (ord.name.empty() ? order != 1 && order != 2 && order != infinite : ord.name != "nuc")
    fail("matrix_norm: expected fro, nuc, or 1, 2 or inf with either sign, got {}",
         ord.name.empty() ? fmt::to_string(ord.number) : ord.name);
  const AnyTensor matrices = movedim(a, dims, {-2, -1});
  const AnyTensor sizes = order == 2 || ord.name == "nuc"
                              ? svd_of(as_matrices("matrix_norm", matrices), Vectors::none)[0]
                              : vector_norm(matrices, 1, order == 1 ? -2 : -1, false);
  const bool is_sum = ord.name == "nuc" || (ord.number > 0 && sizes.shape()[-1] == 0);
  const AnyTensor norms = is_sum ? sum(sizes, -1) : ord.number > 0 ? amax(sizes, -1) : amin(sizes, -1);
  return keepdim ? reshape(norms, collapse_axes(a.shape(), axes)) : norms;
}

AnyTensor any_norm(const AnyTensor& x, const std::optional<NormOrder>& ord, const Axes& dims, bool keepdim) {
  if (!ord) return vector_norm(x, 2, dims, keepdim);
  const Axes axes = dims.rank() > 0 ? dims : row_major(x.rank());
  if (axes.rank() == 1 && ord->name.empty()) return vector_norm(x, ord->number, axes, keepdim);
  if (axes.rank() != 2) fail("norm: this order needs one or two axes of {}, got {}", x.shape(), axes);
  return matrix_norm(x, *ord, axes, keepdim);
}

AnyTensor cond(const AnyTensor& a, const NormOrder& ord) {
  const auto norm_of = [](const AnyTensor& x, const NormOrder& order) {
    return matrix_norm(x, order, {-2, -1}, false);
  };
  if (std::abs(ord.number) == 2) return norm_of(a, ord) / norm_of(a, -ord.number);
  const auto [inverse, info] = inv_ex(a);
  return where(differs(info, 0), infinite, norm_of(a, ord) * norm_of(inverse, ord));
}

AnyTensor vecdot(const AnyTensor& a, const AnyTensor& b, std::int64_t dim) {
  return cast(sum(widen(conj(a)) * widen(b), dim), promote_types(a.dtype(), b.dtype()));
}

AnyTensor multi_dot(const AnyTensors& factors) {
  if (factors.size() < 2) fail("multi_dot: expected at least two tensors, got {}", factors.size());
  AnyTensors matrices = factors;
  if (factors[0].rank() == 1) matrices[0] = unsqueeze(factors[0], 0);
  if (factors.back().rank() == 1) matrices.back() = unsqueeze(factors.back(), 1);
  for (const AnyTensor& matrix : matrices) {
    if (matrix.rank() != 2) fail("multi_dot: expected matrices, got the shape {}", matrix.shape());
  }
  AnyTensor result = Chain(matrices).product_of(0, matrices.size() - 1);
  if (factors.back().rank() == 1) result = squeeze(result, 1);
  return factors[0].rank() == 1 ? squeeze(result, 0) : result;
}

AnyTensor vander(const AnyTensor& x, std::optional<std::int64_t> columns) {
  const std::int64_t count = columns.value_or(size(x, -1));
  if (count < 1) fail("vander: expected at least one column, got {}", count);
  return scan(ops::Scan::Kind::product, where(iota(x.executor(), count) > 0, unsqueeze(x, -1), 1), -1);
}

}  // namespace kiln::detail::linalg
