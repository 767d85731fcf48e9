#include "kiln/linalg/solvers.hpp"

#include <algorithm>

#include "linalg/arguments.hpp"
#include "ops/complex.hpp"

namespace kiln::detail::linalg {
namespace {

/// The two sides of `a x = b` with one batch shape. A batch of b that shares one a becomes more columns, so
/// that a is factored once.
class Sides {
 public:
  Sides(std::string_view op, const AnyTensor& given_a, const AnyTensor& given_b)
      : a(given_a), b(as_matrices(op, given_b)) {
    if (a.dtype() != b.dtype()) fail("{}: dtypes differ: {} and {}", op, a.dtype(), b.dtype());
    if (a.shape()[-2] != b.shape()[-2])
      fail("{}: the matrices {} and {} do not fit", op, a.shape(), b.shape());
    batch_ = shared_shape(op, batch_of(a.shape()), batch_of(b.shape()));
    columns_ = b.shape()[-1];
    is_folded_ = batch_of(a.shape()).numel() == 1 && batch_.numel() > 1;
    const auto with_batch = [](const AnyTensor& x, const Shape& batch) {
      return concat_shapes(batch, {x.shape()[-2], x.shape()[-1]});
    };
    a = is_folded_ ? reshape(a, with_batch(a, {})) : expand(a, with_batch(a, batch_));
    b = expand(b, with_batch(b, batch_));
    if (is_folded_) b = flatten(moved(b, -2, 0), 1, -1);
  }

  /// A solution for `a` and `b` in the caller's shape.
  AnyTensor restored(const AnyTensor& x) const {
    return is_folded_ ? moved(unflatten(x, 1, concat_shapes(batch_, columns_)), 0, -2) : x;
  }
  const Shape& batch() const { return batch_; }

  AnyTensor a;
  AnyTensor b;

 private:
  Shape batch_;
  std::int64_t columns_;
  bool is_folded_;
};

bool holds_vectors(const AnyTensor& a, const AnyTensor& b) {
  return b.rank() == 1 || b.shape() == drop_axis(a.shape(), a.rank() - 1);
}

/// Complex matrices as real ones of twice the size.
std::array<AnyTensor, 2> solve_complex(const AnyTensor& a, const AnyTensor& b) {
  if (a.dtype() != b.dtype()) fail("solve: dtypes differ: {} and {}", a.dtype(), b.dtype());
  const AnyTensor& real = real_part(a);
  const AnyTensor& imaginary = imaginary_part(a);
  const AnyTensor blocks = joined({joined({real, -imaginary}, -1), joined({imaginary, real}, -1)}, -2);
  const Sides sides("solve", as_squares("solve", blocks), joined({real_part(b), imaginary_part(b)}, -2));
  const AnyTensors found = solution_of(sides.a, sides.b);
  const AnyTensor x = sides.restored(found[0]);
  return {Complex::make(rows_in(x, 0, b.shape()[-2]), rows_in(x, b.shape()[-2])),
          expand(found[1], sides.batch())};
}

std::array<AnyTensor, 2> solve_matrices(std::string_view op, const AnyTensor& a, const AnyTensor& b) {
  if (is_complex(a.dtype()) && a.rank() > 1 && b.rank() > 1) return solve_complex(a, b);
  const Sides sides(op, as_squares(op, a), b);
  const AnyTensors found = solution_of(sides.a, sides.b);
  return {sides.restored(found[0]), expand(found[1], sides.batch())};
}

AnyTensor checked_solution(const AnyTensor& x, const AnyTensor& info, const Complaint& complaint) {
  const auto checked = [&](const AnyTensor& part) { return unless_failed(part, info, complaint); };
  return is_complex(x.dtype()) ? Encoded::of(x).with_each_part(checked) : checked(x);
}

double relative_tolerance(const AnyTensor& a, const Tolerance& tolerance) {
  const auto longer = static_cast<double>(std::max(a.shape()[-2], a.shape()[-1]));
  return tolerance.rtol.value_or(tolerance.atol > 0 ? 0 : epsilon_of(a.dtype()) * longer);
}

AnyTensor rank_from(const AnyTensor& values, const AnyTensor& a, const Tolerance& tolerance) {
  return sum(values > maximum(columns_in(values, 0, 1) * relative_tolerance(a, tolerance), tolerance.atol),
             -1);
}

}  // namespace

std::array<AnyTensor, 2> solve_ex(const AnyTensor& a, const AnyTensor& b, bool left) {
  if (a.rank() < 2 || b.rank() < 1)
    fail("solve: expected matrices and then vectors or matrices, got {} and {}", a.shape(), b.shape());
  const bool is_vector = holds_vectors(a, b);
  const AnyTensor columns = is_vector ? unsqueeze(b, -1) : left ? b : transposed(b);
  const auto [x, info] = solve_matrices("solve", left ? a : transposed(a), columns);
  return {is_vector ? squeeze(x, -1) : left ? x : transposed(x), info};
}

AnyTensor solve(const AnyTensor& a, const AnyTensor& b, bool left) {
  static constexpr Complaint singular{"solve", "matrix {} of the batch is singular"};
  const auto [x, info] = solve_ex(a, b, left);
  return checked_solution(x, info, singular);
}

std::array<AnyTensor, 2> inv_ex(const AnyTensor& a) {
  const AnyTensor squares = as_squares("inv", is_complex(a.dtype()) ? real_part(a) : a);
  const AnyTensor matrices = is_complex(a.dtype()) ? a : squares;
  return solve_matrices("inv", matrices, identity_like(matrices));
}

AnyTensor inv(const AnyTensor& a) {
  static constexpr Complaint singular{"inv", "matrix {} of the batch is singular"};
  const auto [x, info] = inv_ex(a);
  return checked_solution(x, info, singular);
}

AnyTensor solve_triangular(const AnyTensor& a, const AnyTensor& b, bool upper, bool left,
                           bool unitriangular) {
  constexpr std::string_view op = "solve_triangular";
  static constexpr Complaint singular{op, "matrix {} of the batch is singular"};
  const AnyTensor squares = as_squares(op, a);
  if (!left)
    return transposed(
        solve_triangular(transposed(squares), transposed(as_matrices(op, b)), !upper, true, unitriangular));
  const Sides sides(op, squares, b);
  const AnyTensor x = sides.restored(substituted(sides.a, triangle_of(upper, unitriangular), sides.b));
  return unitriangular ? x : unless_failed(x, first_where(equal(diagonal_of(sides.a), 0)), singular);
}

AnyTensor lu_solve(const AnyTensor& factors, const AnyTensor& pivots, const AnyTensor& b) {
  const AnyTensor both = as_squares("lu_solve", factors);
  const AnyTensor order = unsqueeze(checked_row_order("lu_solve", both, pivots), -1);
  const AnyTensor columns = as_matrices("lu_solve", b);
  if (columns.shape()[-2] != both.shape()[-2])
    fail("lu_solve: the matrices {} and {} do not fit", both.shape(), b.shape());
  const Shape shape = shared_shape("lu_solve", order.shape(), columns.shape());
  const AnyTensor swapped = gather(expand(columns, shape), -2, expand(order, shape));
  return solve_triangular(both, solve_triangular(both, swapped, false, true, true), true, true, false);
}

AnyTensor cholesky_solve(const AnyTensor& b, const AnyTensor& factor, bool upper) {
  const AnyTensor squares = as_squares("cholesky_solve", factor);
  const AnyTensor lower = upper ? transposed(squares) : squares;
  return solve_triangular(transposed(lower), solve_triangular(lower, b, false, true, false), true, true,
                          false);
}

AnyTensor cholesky_inverse(const AnyTensor& factor, bool upper) {
  return cholesky_solve(identity_like(as_squares("cholesky_inverse", factor)), factor, upper);
}

AnyTensor pinv(const AnyTensor& a, const Tolerance& tolerance) {
  const AnyTensor matrices = as_matrices("pinv", a);
  return pseudo_inverse_of(matrices, tolerance.atol, relative_tolerance(matrices, tolerance));
}

AnyTensor matrix_rank(const AnyTensor& a, const Tolerance& tolerance) {
  const AnyTensor matrices = as_matrices("matrix_rank", a);
  return rank_from(svd_of(stop_gradient(matrices), Vectors::none)[0], matrices, tolerance) +
         zero_if_all(isfinite(matrices), "matrix_rank", "expected finite matrices");
}

std::array<AnyTensor, 4> lstsq(const AnyTensor& a, const AnyTensor& b, std::optional<double> rcond) {
  const AnyTensor matrices = as_matrices("lstsq", a);
  const bool is_vector = holds_vectors(a, b);
  const AnyTensor columns = as_matrices("lstsq", is_vector ? unsqueeze(b, -1) : b);
  if (columns.shape()[-2] != a.shape()[-2])
    fail("lstsq: the matrices {} and {} do not fit", a.shape(), b.shape());
  const AnyTensor x = product(pinv(matrices, {.rtol = rcond}), columns);
  const AnyTensor residuals = a.shape()[-2] > a.shape()[-1] ? sum(square(product(matrices, x) - columns), -2)
                                                            : full_like(x, 0, Shape{0});
  const AnyTensor values = svd_of(matrices, Vectors::none)[0];
  return {is_vector ? squeeze(x, -1) : x, residuals, rank_from(values, matrices, {.rtol = rcond}), values};
}

AnyTensor matrix_power(const AnyTensor& a, std::int64_t n) {
  if (a.rank() < 2 || a.shape()[-2] != a.shape()[-1])
    fail("matrix_power: expected square matrices, got the shape {}", a.shape());
  if (n == 0) return where(full(a.executor(), {{}, DType::boolean}, true), identity_like(a), a);
  AnyTensor base = n < 0 ? inv(a) : a;
  AnyTensor power;
  for (std::uint64_t bits = n < 0 ? -static_cast<std::uint64_t>(n) : n; bits != 0; bits /= 2) {
    if (bits % 2 == 1) power = power.defined() ? matmul(power, base) : base;
    if (bits > 1) base = matmul(base, base);
  }
  return power;
}

AnyTensor tensorinv(const AnyTensor& a, std::int64_t ind) {
  if (ind < 1 || ind > a.rank()) fail("tensorinv: expected an ind from 1 to {}, got {}", a.rank(), ind);
  const Shape rows = sub_shape(a.shape(), 0, static_cast<int>(ind));
  const Shape columns = sub_shape(a.shape(), static_cast<int>(ind), a.rank());
  return reshape(inv(reshape(a, {rows.numel(), columns.numel()})), concat_shapes(columns, rows));
}

AnyTensor tensorsolve(const AnyTensor& a, const AnyTensor& b) {
  if (b.rank() > a.rank() || sub_shape(a.shape(), 0, b.rank()) != b.shape())
    fail("tensorsolve: the shape {} does not start with {}", a.shape(), b.shape());
  const Shape shape = sub_shape(a.shape(), b.rank(), a.rank());
  return reshape(solve(reshape(a, {b.shape().numel(), shape.numel()}), flatten(b, 0, -1), true), shape);
}

}  // namespace kiln::detail::linalg
