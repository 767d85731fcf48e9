#include "kiln/linalg/factorizations.hpp"

#include "linalg/arguments.hpp"
#include "linalg/primitives.hpp"

namespace kiln::detail::linalg {
namespace {

AnyTensor with_lower_triangle(std::string_view op, const AnyTensor& a, bool upper) {
  return upper ? transposed(as_squares(op, a)) : as_squares(op, a);
}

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

AnyTensor matrix_exp(const AnyTensor& a) { return exponential_of(as_squares("matrix_exp", a)); }

}  // namespace kiln::detail::linalg
