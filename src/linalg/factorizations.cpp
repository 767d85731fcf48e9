#include "kiln/linalg/factorizations.hpp"

#include "linalg/arguments.hpp"
#include "linalg/primitives.hpp"

namespace kiln::detail::linalg {
namespace {

AnyTensor with_lower_triangle(std::string_view op, const AnyTensor& a, bool upper) {
  return upper ? transposed(as_squares(op, a)) : as_squares(op, a);
}

/// The sign of the permutation that LU's swaps make.
AnyTensor parity(const AnyTensor& swaps, DType dtype) {
  const AnyTensor count = sum(differs(swaps, iota(swaps.executor(), swaps.shape()[-1]) + 1), -1);
  return cast(1 - 2 * (count & 1), dtype);
}

AnyTensor product_along_rows(const AnyTensor& x) { return reduce(ops::Reduce::Kind::prod, x, -1, false); }

}  // namespace

std::array<AnyTensor, 2> cholesky_ex(const AnyTensor& a, bool upper) {
  const AnyTensors found = cholesky_of(with_lower_triangle("cholesky", a, upper));
  return {upper ? transposed(found[0]) : found[0], found[1]};
}

AnyTensor cholesky(const AnyTensor& a, bool upper) {
  static constexpr Complaint indefinite{"cholesky", "matrix {} of the batch is not positive definite"};
  const auto [factor, info] = cholesky_ex(a, upper);
  return unless_failed(factor, info, indefinite);
}

std::array<AnyTensor, 2> lu_factor(const AnyTensor& a) {
  const AnyTensors found = lu_of(as_matrices("lu", a));
  return {found[0], found[1]};
}

std::array<AnyTensor, 3> lu_unpack(const AnyTensor& factors, const AnyTensor& pivots) {
  const AnyTensor both = as_matrices("lu_unpack", factors);
  const AnyTensor order = checked_row_order("lu_unpack", both, pivots);
  const std::int64_t size = pivots.shape()[-1];
  const AnyTensor left = columns_in(both, 0, size);
  const AnyTensor p = equal(unsqueeze(iota(both.executor(), both.shape()[-2]), 1), unsqueeze(order, -2));
  return {cast(p, both.dtype()), where(on_diagonal(left), 1, lower_part(left)),
          upper_part(rows_in(both, 0, size))};
}

std::array<AnyTensor, 3> lu(const AnyTensor& a) {
  const auto [factors, pivots] = lu_factor(a);
  return lu_unpack(factors, pivots);
}

std::array<AnyTensor, 2> qr(const AnyTensor& a, QrMode mode) {
  const AnyTensors found =
      qr_of(as_matrices("qr", a), mode == QrMode::complete ? Vectors::full : Vectors::thin);
  return {found[0], found[1]};
}

std::array<AnyTensor, 2> eigh(const AnyTensor& a, bool upper) {
  const AnyTensors found = eigh_of(with_lower_triangle("eigh", a, upper), Vectors::thin);
  return {found[0], found[1]};
}

AnyTensor eigvalsh(const AnyTensor& a, bool upper) {
  return eigh_of(with_lower_triangle("eigvalsh", a, upper), Vectors::none)[0];
}

std::array<AnyTensor, 3> svd(const AnyTensor& a, bool full_matrices) {
  const AnyTensors found = svd_of(as_matrices("svd", a), full_matrices ? Vectors::full : Vectors::thin);
  return {found[1], found[0], found[2]};
}

AnyTensor svdvals(const AnyTensor& a) { return svd_of(as_matrices("svdvals", a), Vectors::none)[0]; }

AnyTensor det(const AnyTensor& a) {
  const AnyTensors found = lu_of(as_squares("det", a));
  const AnyTensor pivots = diagonal_of(found[0]);
  const AnyTensor value =
      product_along_rows(pivots + stand_in_pivots(found[0])) * parity(found[1], pivots.dtype());
  return where(any(equal(pivots, 0), -1, false), value - stop_gradient(value), value);
}

std::array<AnyTensor, 2> slogdet(const AnyTensor& a) {
  const AnyTensors found = lu_of(as_squares("slogdet", a));
  const AnyTensor pivots = diagonal_of(found[0]);
  return {product_along_rows(map(Fn::sign, pivots)) * parity(found[1], pivots.dtype()),
          sum(log(abs(pivots)), -1)};
}

AnyTensor logdet(const AnyTensor& a) {
  const auto [sign, logarithm] = slogdet(a);
  return where(sign < 0, not_a_number, logarithm);
}

AnyTensor matrix_exp(const AnyTensor& a) { return exponential_of(as_squares("matrix_exp", a)); }

}  // namespace kiln::detail::linalg
