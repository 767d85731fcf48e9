#include "kiln/array/distances.hpp"

#include <algorithm>
#include <cmath>

#include "kiln/array/arranging.hpp"
#include "kiln/core/layout.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {

AnyTensor vector_norm(const AnyTensor& x, double p, const Axes& dims, bool keepdim) {
  if (!is_inexact(x.dtype())) fail("norm: expected a floating or complex dtype, got {}", x.dtype());
  const AxisSet axes = axis_set("norm", dims, x.shape());
  const AnyTensor sizes = p == 2 && !is_complex(x.dtype()) ? widen(x) : abs(widen(x));
  const AnyTensor result = [&] {
    if (p == 1 || (p > 0 && count_along(x.shape(), axes) == 0)) return sum(sizes, dims, keepdim);
    if (p == 2) return guarded_sqrt(sum(square(sizes), dims, keepdim));
    if (p == 0) return sum(where(isnan(sizes), 1, map(Fn::sign, sizes)), dims, keepdim);
    if (std::isinf(p)) return p > 0 ? amax(sizes, dims, keepdim) : amin(sizes, dims, keepdim);
    // A power's slope at zero may be infinite.
    const auto power = [](const AnyTensor& base, double exponent) {
      const AnyTensor is_zero = equal(base, 0);
      return where(is_zero, exponent > 0 ? 0 : infinite, pow(where(is_zero, 1, base), exponent));
    };
    return power(sum(power(sizes, p), dims, keepdim), 1 / p);
  }();
  return cast(result, real_type(cast_up(x).dtype()));
}

AnyTensor normalized_vectors(const AnyTensor& x, double p, std::int64_t dim, double eps) {
  return cast(widen(x) / clamp(vector_norm(widen(x), p, dim, true), eps, {}), x.dtype());
}

AnyTensor renorm(const AnyTensor& x, double p, std::int64_t dim, double maxnorm) {
  if (x.rank() < 2 || !(p > 0 && maxnorm >= 0))
    fail("renorm: expected two axes, a positive p and a maxnorm of at least 0, got {}, {} and {}", x.shape(),
         p, maxnorm);
  const AnyTensor norms =
      vector_norm(widen(x), p, drop_axis(row_major(x.rank()), wrap_axis("renorm", dim, x.shape())), true);
  return cast(widen(x) * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1), x.dtype());
}

AnyTensor cosine_similarity(const AnyTensor& a, const AnyTensor& b, std::int64_t dim, double eps) {
  const Shape shape = shared_shape("cosine_similarity", a.shape(), b.shape());
  const auto unit = [&](const AnyTensor& x) {
    return normalized_vectors(expand(widen(x), shape), 2, dim, eps);
  };
  return cast(sum(unit(a) * unit(b), dim), promote_types(cast_up(a).dtype(), b.dtype()));
}

AnyTensor pairwise_distance(const AnyTensor& a, const AnyTensor& b, double p, double eps, bool keepdim) {
  return vector_norm(a - b + eps, p, -1, keepdim);
}

AnyTensor cdist(const AnyTensor& a, const AnyTensor& b, double p) {
  if (a.rank() < 2 || b.rank() < 2 || a.shape()[-1] != b.shape()[-1])
    fail("cdist: expected [..., P, M] and [..., R, M], got {} and {}", a.shape(), b.shape());
  if (!(p >= 0)) fail("cdist: expected a p of at least 0, got {}", p);
  require_floating("cdist", a);
  const DType dtype = promote_types(cast_up(a).dtype(), b.dtype());
  const AnyTensor x = cast(a, compute_type(dtype));
  const AnyTensor y = cast(b, compute_type(dtype));
  const std::int64_t width = a.shape()[-1];
  if (p != 2 || width == 0 || std::max(a.shape()[-2], b.shape()[-2]) <= 25 ||
      (width <= 16 && !a.executor().is_synchronous()))
    return cast(vector_norm(unsqueeze(x, -2) - unsqueeze(y, -3), p, -1, false), dtype);
  if (width <= 16) {
    // A few coordinates would not fill the CPU's vectors, so each is a term of its own.
    const auto term = [&](std::int64_t i) {
      return square(unsqueeze(select(x, -1, i), -1) - unsqueeze(select(y, -1, i), -2));
    };
    AnyTensor squares = term(0);
    for (std::int64_t i = 1; i < width; ++i) squares = squares + term(i);
    return cast(guarded_sqrt(squares), dtype);
  }
  const AnyTensor squares =
      sum(square(x), -1, true) + transposed(sum(square(y), -1, true)) - 2 * matmul(x, transposed(y));
  return cast(guarded_sqrt(map(Fn::relu, squares)), dtype);
}

AnyTensor pdist(const AnyTensor& x, double p) {
  if (x.rank() != 2) fail("pdist: expected a matrix, got {}", x.shape());
  const AnyTensor pairs = triangle_indices(x.executor(), {x.shape()[0], x.shape()[0]}, 1, true, {});
  return vector_norm(index_select(x, 0, select(pairs, 0, 0)) - index_select(x, 0, select(pairs, 0, 1)), p, 1,
                     false);
}

}  // namespace kiln::detail
