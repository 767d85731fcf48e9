#pragma once

#include <cstdint>

#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

// The factorizations as ops, on f32 or f64 with equal batch axes. Their results are those of a
// `runtime::MatrixProblem`, except that triangles come with their zeros. None reports a failure.
namespace kiln::detail::linalg {

/// Which singular vectors, eigenvectors or columns of q are wanted.
enum class Vectors : std::uint8_t { none, thin, full };

AnyTensors cholesky_of(const AnyTensor& a);
AnyTensors lu_of(const AnyTensor& a);
AnyTensors qr_of(const AnyTensor& a, Vectors vectors);
AnyTensors eigh_of(const AnyTensor& a, Vectors vectors);
AnyTensors svd_of(const AnyTensor& a, Vectors vectors);

enum class Triangle : std::uint8_t { lower, upper, unit_lower, unit_upper };

constexpr bool is_upper(Triangle triangle) {
  return triangle == Triangle::upper || triangle == Triangle::unit_upper;
}
constexpr bool has_unit_diagonal(Triangle triangle) { return triangle >= Triangle::unit_lower; }
constexpr Triangle triangle_of(bool upper, bool unit) {
  return static_cast<Triangle>((upper ? 1 : 0) + (unit ? 2 : 0));
}
constexpr Triangle transposed(Triangle triangle) {
  return triangle_of(!is_upper(triangle), has_unit_diagonal(triangle));
}
using detail::transposed;

/// `inverse(a) b`, and `b inverse(a)`.
AnyTensor substituted(const AnyTensor& a, Triangle triangle, const AnyTensor& b);
inline AnyTensor substituted_right(const AnyTensor& b, const AnyTensor& a, Triangle triangle) {
  return transposed(substituted(transposed(a), transposed(triangle), transposed(b)));
}

/// (x, the i32 place of the first pivot that is zero, counted from 1, or 0).
AnyTensors solution_of(const AnyTensor& a, const AnyTensor& b);
/// For the swaps of `lu_of`, the i64 row of the input that each of `rows` rows of the factors stands for.
AnyTensor row_order(const AnyTensor& swaps, std::int64_t rows);
/// Singular values up to `max(atol, rtol * largest)` count as zero.
AnyTensor pseudo_inverse_of(const AnyTensor& a, double atol, double rtol);
AnyTensor exponential_of(const AnyTensor& a);

/// An error's words. A `{}` in the text stands for the first failure's row-major place in the batch.
struct Complaint {
  std::string_view op;
  std::string_view text;
};

/// x, whose computation fails unless all of `info` is zero. The complaint must be a static object.
AnyTensor unless_failed(const AnyTensor& x, const AnyTensor& info, const Complaint& complaint);

inline Shape batch_of(const Shape& matrices) { return sub_shape(matrices, 0, matrices.rank() - 2); }
inline AnyTensor diagonal_of(const AnyTensor& a) { return diagonal(a, 0, -2, -1); }
inline AnyTensor lower_part(const AnyTensor& a, std::int64_t offset = 0) {
  return triangle(a, offset, false);
}
inline AnyTensor upper_part(const AnyTensor& a, std::int64_t offset = 0) { return triangle(a, offset, true); }
inline AnyTensor rows_in(const AnyTensor& a, std::int64_t start, std::optional<std::int64_t> end = {}) {
  return slice(a, -2, start, end, 1);
}
inline AnyTensor columns_in(const AnyTensor& a, std::int64_t start, std::optional<std::int64_t> end = {}) {
  return slice(a, -1, start, end, 1);
}

/// Where a's matrices have their diagonal, as one bool matrix.
inline AnyTensor on_diagonal(const AnyTensor& a) {
  return equal(unsqueeze(iota(a.executor(), a.shape()[-2]), 1), iota(a.executor(), a.shape()[-1]));
}
inline AnyTensor identity_like(const AnyTensor& a) {
  return expand(cast(on_diagonal(a), a.dtype()), a.shape());
}

/// The rows of a in the `order` that `row_order` gives.
inline AnyTensor reordered(const AnyTensor& a, const AnyTensor& order) {
  return run(ops::Gather{a.rank() - 2, "lu", true}, a, expand(unsqueeze(order, -1), a.shape()));
}

/// `matmul`, which is element-wise for tiny matrices, so that it fuses and does not call a library for each.
AnyTensor product(const AnyTensor& a, const AnyTensor& b);

/// The i32 place, counted from 1, of the first element along the last axis that holds, or 0.
AnyTensor first_where(const AnyTensor& flags);

/// What stands in for a pivot of LU's `factors` that is zero, so that the gradient of a singular matrix's
/// determinant is right. It is zero for the other pivots.
AnyTensor stand_in_pivots(const AnyTensor& factors);

// The parts of the rules above, by source file.
using Op = ops::Primitive;
AnyTensors compute_cholesky(const Op& op, AnyTensors& inputs);
AnyTensors compute_lu(const Op& op, AnyTensors& inputs);
AnyTensors compute_qr(const Op& op, AnyTensors& inputs);
AnyTensors compute_eigh(const Op& op, AnyTensors& inputs);
AnyTensors compute_svd(const Op& op, AnyTensors& inputs);
AnyTensors compute_substitution(const Op& op, AnyTensors& inputs);
AnyTensors compute_solution(const Op& op, AnyTensors& inputs);
AnyTensors compute_row_order(const Op& op, AnyTensors& inputs);
AnyTensors compute_pseudo_inverse(const Op& op, AnyTensors& inputs);
AnyTensors compute_exponential(const Op& op, AnyTensors& inputs);

AnyTensors cholesky_gradients(const Op& op, const PrimitiveGradient& given);
AnyTensors lu_gradients(const Op& op, const PrimitiveGradient& given);
AnyTensors qr_gradients(const Op& op, const PrimitiveGradient& given);
AnyTensors eigh_gradients(const Op& op, const PrimitiveGradient& given);
AnyTensors svd_gradients(const Op& op, const PrimitiveGradient& given);
AnyTensors substitution_gradients(const Op& op, const PrimitiveGradient& given);
AnyTensors solution_gradients(const Op& op, const PrimitiveGradient& given);
AnyTensors pseudo_inverse_gradients(const Op& op, const PrimitiveGradient& given);
AnyTensors exponential_gradients(const Op& op, const PrimitiveGradient& given);

}  // namespace kiln::detail::linalg
