// The statistics that come from sorting.
#include "kiln/array/statistics.hpp"

#include "kiln/array/searching.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// The lines of a tensor along one axis, and their sorted order.
class SortedLines {
 public:
  SortedLines(std::string_view op, const AnyTensor& x, std::int64_t dim, bool keepdim)
      : op_(op), axis_(wrap_axis(op, dim, x.shape())), x_(at_least_1d(x)) {
    const AxisSet axes = axis_set(op, dim, x.shape());
    shape_ = keepdim ? collapse_axes(x.shape(), axes) : drop_axes(x.shape(), axes);
    if (length() == 0) fail("{}: cannot reduce an empty axis of {}", op, x.shape());
    order_ = argsort(x_, axis_, false);
  }

  int axis() const { return axis_; }
  std::int64_t length() const { return x_.shape()[axis_]; }
  const Shape& reduced_shape() const { return shape_; }
  /// How many elements of each line are not NaN, which sort first.
  AnyTensor numbers() const { return sum(!isnan(x_), axis_, true); }

  /// The elements of these ranks, and their positions. The ranks broadcast over the lines.
  Picked at(const AnyTensor& ranks) const {
    const Shape shape = with_size(x_.shape(), axis_, ranks.rank() == 0 ? 1 : ranks.shape()[axis_]);
    const AnyTensor indices = run(ops::Gather{axis_, op_}, order_, expand(ranks, shape));
    return {run(ops::Gather{axis_, op_, shape[axis_] == 1}, x_, indices), indices};
  }

  Picked reduced_to(const AnyTensor& rank) const {
    const Picked picked = at(rank);
    return {reshape(picked.values, shape_), reshape(picked.indices, shape_)};
  }

  AnyTensor sorted() const { return run(ops::Gather{axis_, op_}, stop_gradient(x_), order_); }

 private:
  std::string_view op_;
  int axis_;
  AnyTensor x_;
  AnyTensor order_;
  Shape shape_;
};

}  // namespace

Picked median_along(const AnyTensor& x, std::int64_t dim, bool keepdim, bool ignores_nan) {
  const SortedLines lines("median", x, dim, keepdim);
  const AnyTensor numbers = lines.numbers();
  const AnyTensor middle = map(Fn::trunc_divide, numbers - 1, 2);
  return lines.reduced_to(ignores_nan ? middle : where(numbers < lines.length(), numbers, middle));
}

AnyTensor median_of_all(const AnyTensor& x, bool ignores_nan) {
  if (x.shape().numel() == 0 && is_floating(x.dtype())) return sum(x) + not_a_number;
  AnyTensor middle = median_along(flatten(stop_gradient(x), 0, -1), 0, false, ignores_nan).values;
  if (!is_floating(x.dtype())) return middle;
  // `amax` shares the gradient among the elements that equal the median.
  return amax(where(equal(x, middle) | isnan(middle), x, -infinite));
}

Picked kthvalue(const AnyTensor& x, std::int64_t k, std::int64_t dim, bool keepdim) {
  const SortedLines lines("kthvalue", x, dim, keepdim);
  if (k < 1 || k > lines.length()) fail("kthvalue: expected a k from 1 to {}, got {}", lines.length(), k);
  return lines.reduced_to(full(x.executor(), {{}, DType::i64}, k - 1));
}

Picked commonest(const AnyTensor& x, std::int64_t dim, bool keepdim) {
  const SortedLines lines("mode", x, dim, keepdim);
  const AnyTensor sorted = moved(lines.sorted(), lines.axis(), -1);
  // This is longest at the end of the longest run.
  const AnyTensor run_so_far =
      positions_along(sorted, sorted.rank() - 1) - searchsorted(sorted, sorted, false);
  return lines.reduced_to(moved(reduce(ops::Reduce::Kind::argmax, run_so_far, -1, true), -1, lines.axis()));
}

AnyTensor quantiles(const AnyTensor& x, const Operand& q, const QuantileOptions& options, bool ignores_nan) {
  require_floating("quantile", x);
  if (q.scalar && !(q.scalar->real() >= 0 && q.scalar->real() <= 1))
    fail("quantile: expected a q from 0 to 1, got {}", q.scalar->real());
  AnyTensor fractions = as_tensor(q, x.executor(), compute_type(x.dtype()));
  const Shape outer = fractions.shape();
  if (outer.rank() > 1) fail("quantile: expected a q with at most one axis, got {}", outer);
  if (!q.scalar)
    fractions =
        fractions + zero_if_all((fractions >= 0) & (fractions <= 1), "quantile", "a q is not in [0, 1]");

  const AnyTensor values = options.dim ? x : flatten(x, 0, -1);
  const SortedLines lines("quantile", widen(values), options.dim.value_or(0), options.keepdim);
  const std::int64_t last = lines.length() - 1;
  if (static_cast<double>(last) * epsilon_of(fractions.dtype()) > 2)
    fail("quantile: {} cannot number {} elements; convert them to f64", fractions.dtype(), lines.length());
  const AnyTensor numbers = lines.numbers();
  AnyTensor ranks =
      reshape(fractions, line_shape(numbers.rank(), lines.axis(), outer.numel())) * maximum(numbers - 1, 0);
  if (!ignores_nan) ranks = where(numbers <= last, static_cast<double>(last), ranks);

  const auto at = [&](Fn rounding) { return lines.at(cast(map(rounding, ranks), DType::i64)).values; };
  const AnyTensor found = [&] {
    switch (options.interpolation) {
      case QuantileInterpolation::lower: return at(Fn::floor);
      case QuantileInterpolation::higher: return at(Fn::ceil);
      case QuantileInterpolation::nearest: return at(Fn::round);
      case QuantileInterpolation::midpoint: return map(Fn::lerp, at(Fn::floor), at(Fn::ceil), 0.5);
      default: return map(Fn::lerp, at(Fn::floor), at(Fn::ceil), ranks - floor(ranks));
    }
  }();
  const Shape reduced = options.dim || !options.keepdim
                            ? lines.reduced_shape()
                            : collapse_axes(x.shape(), axis_set("quantile", {}, x.shape()));
  return cast(reshape(moved(found, lines.axis(), 0), concat_shapes(outer, reduced)), x.dtype());
}

}  // namespace kiln::detail
