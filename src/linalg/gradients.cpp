// The gradient rules of the factorizations, after Giles (2008), Seeger et al. (2017) and Townsend (2016).
#include "linalg/primitives.hpp"

#include <algorithm>

namespace kiln::detail::linalg {
namespace {

AnyTensor or_zeros(const PrimitiveGradient& given, std::size_t result) {
  return given.gradients[result].defined() ? given.gradients[result] : full_like(given.results[result], 0);
}

/// `transposed(a) b`, and `a transposed(b)`.
AnyTensor inner_products(const AnyTensor& a, const AnyTensor& b) { return product(transposed(a), b); }
AnyTensor outer_products(const AnyTensor& a, const AnyTensor& b) { return product(a, transposed(b)); }

AnyTensor skew(const AnyTensor& x) { return x - transposed(x); }
AnyTensor mirrored_lower(const AnyTensor& x) { return lower_part(x) + transposed(lower_part(x, -1)); }

/// The matrix with `diagonal` on its diagonal and `x / (values[j] - values[i])` elsewhere.
AnyTensor over_gaps(const AnyTensor& x, const AnyTensor& values, const AnyTensor& diagonal) {
  const AnyTensor is_diagonal = on_diagonal(x);
  return where(is_diagonal, unsqueeze(diagonal, -1),
               x / where(is_diagonal, 1, unsqueeze(values, -2) - unsqueeze(values, -1)));
}

/// The part of x that is orthogonal to the columns of `basis`.
AnyTensor outside_span(const AnyTensor& x, const AnyTensor& basis) {
  return x - product(basis, inner_products(basis, x));
}

}  // namespace

AnyTensors cholesky_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensor& factor = given.results[0];
  const AnyTensor middle = mirrored_lower(inner_products(factor, given.gradients[0])) * 0.5;
  return {
      substituted_right(substituted(transposed(factor), Triangle::upper, middle), factor, Triangle::lower)};
}

AnyTensors lu_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensor& factors = given.results[0];
  const AnyTensor& g = given.gradients[0];
  const std::int64_t size = std::min(g.shape()[-2], g.shape()[-1]);
  const auto square_of = [&](const AnyTensor& x) { return columns_in(rows_in(x, 0, size), 0, size); };
  const AnyTensor l = lower_part(square_of(factors), -1) + identity_like(square_of(factors));
  const AnyTensor u =
      upper_part(square_of(factors)) + where(on_diagonal(l), unsqueeze(stand_in_pivots(factors), -1), 0);
  const auto over_l = [&](const AnyTensor& x) { return substituted(transposed(l), Triangle::unit_upper, x); };
  const auto over_u = [&](const AnyTensor& x) {
    return substituted_right(x, transposed(u), Triangle::lower);
  };

  AnyTensor of_l = inner_products(l, lower_part(square_of(g), -1));
  AnyTensor of_u = outer_products(upper_part(square_of(g)), u);
  const bool is_wide = g.shape()[-1] > size;
  const bool is_tall = g.shape()[-2] > size;
  if (is_wide) of_l = of_l - outer_products(columns_in(g, size), columns_in(factors, size));
  if (is_tall) of_u = of_u - inner_products(rows_in(factors, size), rows_in(g, size));
  AnyTensor swapped = over_u(over_l(lower_part(of_l, -1) + upper_part(of_u)));
  if (is_wide) swapped = joined({swapped, over_l(columns_in(g, size))}, -1);
  if (is_tall) swapped = joined({swapped, over_u(rows_in(g, size))}, -2);
  const AnyTensor order = expand(unsqueeze(row_order(given.results[1], g.shape()[-2]), -1), g.shape());
  return {run(ops::Scatter{g.rank() - 2, "lu", true}, full_like(g, 0), order, swapped)};
}

AnyTensors qr_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensor& q = given.results[0];
  const std::int64_t size = q.shape()[-1];
  if (size > given.inputs[0].shape()[-1])
    fail("qr: the complete factorization of a matrix with more rows than columns has no gradient");
  const AnyTensor r = columns_in(given.results[1], 0, size);
  const AnyTensor of_r = or_zeros(given, 1);
  const bool is_wide = of_r.shape()[-1] > size;
  AnyTensor of_q = or_zeros(given, 0);
  if (is_wide) of_q = of_q + outer_products(columns_in(given.inputs[0], size), columns_in(of_r, size));
  const AnyTensor middle =
      mirrored_lower(outer_products(r, columns_in(of_r, 0, size)) - inner_products(of_q, q));
  const AnyTensor left = substituted_right(of_q + product(q, middle), transposed(r), Triangle::lower);
  return {is_wide ? joined({left, product(q, columns_in(of_r, size))}, -1) : left};
}

// The values alone have a gradient even where some are equal, so the vectors' terms are left out if they can
// be.

AnyTensors eigh_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensor vectors =
      given.results.size() > 1 ? given.results[1] : eigh_of(given.inputs[0], Vectors::thin)[1];
  if (given.results.size() == 1 || !given.gradients[1].defined())
    return {outer_products(vectors * unsqueeze(given.gradients[0], -2), vectors)};
  const AnyTensor middle = over_gaps(skew(inner_products(vectors, given.gradients[1])) * 0.5,
                                     given.results[0], or_zeros(given, 0));
  return {outer_products(product(vectors, middle), vectors)};
}

AnyTensors svd_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensors recomputed =
      given.results.size() == 1 ? svd_of(given.inputs[0], Vectors::thin) : AnyTensors();
  const std::span<const AnyTensor> svd = recomputed.empty() ? given.results : recomputed;
  const std::int64_t size = svd[0].shape()[-1];
  const AnyTensor u = columns_in(svd[1], 0, size);
  const AnyTensor v = transposed(rows_in(svd[2], 0, size));
  if (std::ranges::none_of(given.gradients.subspan(1), &AnyTensor::defined))
    return {outer_products(u * unsqueeze(given.gradients[0], -2), v)};

  const AnyTensor of_u = columns_in(or_zeros(given, 1), 0, size);
  const AnyTensor of_v = transposed(rows_in(or_zeros(given, 2), 0, size));
  const AnyTensor across = unsqueeze(svd[0], -2);
  const AnyTensor turns =
      skew(inner_products(u, of_u)) * across + transposed(across) * skew(inner_products(v, of_v));
  AnyTensor left = product(u, over_gaps(turns, square(svd[0]), or_zeros(given, 0)));
  if (u.shape()[-2] > size) left = left + outside_span(of_u / across, u);
  const AnyTensor gradient = outer_products(left, v);
  return {v.shape()[-2] > size ? gradient + outer_products(u, outside_span(of_v / across, v)) : gradient};
}

AnyTensors substitution_gradients(const Op& op, const PrimitiveGradient& given) {
  const auto kind = Triangle(op.parameters[0]);
  const AnyTensor of_b = substituted(transposed(given.inputs[0]), transposed(kind), given.gradients[0]);
  if (!given.is_wanted[0]) return {{}, of_b};
  const int offset = !has_unit_diagonal(kind) ? 0 : is_upper(kind) ? 1 : -1;
  return {triangle(-outer_products(of_b, given.results[0]), offset, is_upper(kind)), of_b};
}

AnyTensors solution_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensor of_b = solution_of(transposed(given.inputs[0]), given.gradients[0])[0];
  return {given.is_wanted[0] ? -outer_products(of_b, given.results[0]) : AnyTensor(), of_b};
}

// Golub and Pereyra's formula for a constant rank. Unlike that of the SVD it holds where singular values are
// equal.
AnyTensors pseudo_inverse_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensor& a = given.inputs[0];
  const AnyTensor& p = given.results[0];
  const AnyTensor& g = given.gradients[0];
  // The products are grouped so that none is square in a's longer side.
  if (a.shape()[-2] < a.shape()[-1]) {
    const AnyTensors inputs{transposed(a)};
    const AnyTensors results{transposed(p)};
    const AnyTensors gradients{transposed(g)};
    return {transposed(pseudo_inverse_gradients({}, {inputs, results, gradients, given.is_wanted})[0])};
  }
  const AnyTensor left = inner_products(g, outer_products(p, p));
  const AnyTensor right = inner_products(p, outer_products(p, g));
  return {left - product(a, product(p, left)) + right - product(right, product(p, a)) -
          inner_products(p, outer_products(g, p))};
}

// The derivative is a block of the exponential of a matrix of twice the size.
AnyTensors exponential_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensor a = transposed(given.inputs[0]);
  const std::int64_t size = a.shape()[-1];
  if (a.shape().numel() == 0) return {a};
  // A large gradient would add squarings, and so lose digits.
  const AnyTensor scale = maximum(amax(abs(stop_gradient(given.gradients[0])), {-2, -1}, true), 1);
  const AnyTensor blocks =
      joined({joined({a, given.gradients[0] / scale}, -1), joined({full_like(a, 0), a}, -1)}, -2);
  return {columns_in(rows_in(exponential_of(blocks), 0, size), size) * scale};
}

}  // namespace kiln::detail::linalg
