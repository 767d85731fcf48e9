#include "kiln/array/searching.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "functions/indexing/masks.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// A dtype that holds the number, and compares it as one of `dtype` would be.
DType type_for(Scalar number, DType dtype) { return is_floating(dtype) ? dtype : default_dtype(number); }

}  // namespace

AnyTensor searchsorted(const AnyTensor& sorted, const Operand& values, bool right) {
  const AnyTensor given =
      values.scalar ? full(sorted.executor(), {{}, type_for(*values.scalar, sorted.dtype())}, *values.scalar)
                    : values.tensor;
  const int last = sorted.rank() - 1;
  if (last < 0 || (last > 0 && (given.rank() != sorted.rank() ||
                                drop_axis(given.shape(), last) != drop_axis(sorted.shape(), last))))
    fail("searchsorted: expected a vector or the leading axes of the values {}, got {}", given.shape(),
         sorted.shape());
  const AnyTensor table = stop_gradient(sorted);
  const AnyTensor sought = last == 0 ? flatten(given, 0, -1) : given;
  const std::int64_t size = sorted.shape()[last];
  // A bisection. As in `sort`, NaN is above every number.
  AnyTensor passed = full(sorted.executor(), {sought.shape(), DType::i64}, 0);
  for (auto step = std::bit_floor(static_cast<std::uint64_t>(size)); step > 0; step /= 2) {
    const AnyTensor further = minimum(passed + step, size);
    const AnyTensor met = run(ops::Gather{last, "searchsorted"}, table, further - 1);
    passed = where(right ? (met <= sought) | isnan(sought) : (met < sought) | (isnan(sought) & !isnan(met)),
                   further, passed);
  }
  return reshape(passed, given.shape());
}

AnyTensor isin(const AnyTensor& elements, const AnyTensor& test_elements, bool invert) {
  const std::int64_t size = test_elements.shape().numel();
  if (size == 0) return full(elements.executor(), {elements.shape(), DType::boolean}, invert);
  const AnyTensor sorted = sort(flatten(test_elements, 0, -1), {}, 0, false).values;
  const AnyTensor met =
      gather_lines({0, "isin"}, sorted, minimum(searchsorted(sorted, elements, false), size - 1));
  return map(invert ? Fn::ne : Fn::eq, reshape(met, elements.shape()), elements);
}

std::array<AnyTensor, 3> distinct_slices(const AnyTensor& x, std::optional<std::int64_t> dim, bool sorts) {
  const int axis = dim ? wrap_existing_axis("unique", *dim, x.shape()) : 0;
  const AnyTensor slices = dim ? x : flatten(x, 0, -1);
  const std::int64_t count = slices.shape()[axis];
  const AnyTensor all = iota(x.executor(), count);
  const Shape inverse_shape = dim ? Shape(count) : x.shape();
  if (count == 0) return {slices, reshape(all, inverse_shape), all};

  const AnyTensor rows =
      reshape(moved(stop_gradient(slices), axis, 0), {count, slices.shape().numel() / count});
  AnyTensor order = all;
  // Stable sorts from the last column to the first give the lexicographic order.
  for (std::int64_t column = sorts ? rows.shape()[1] : 0; column-- > 0;)
    order = index_select(order, 0, argsort(index_select(select(rows, 1, column), 0, order), 0, false));
  const AnyTensor ordered = index_select(rows, 0, order);
  const AnyTensor changes = any(differs(slice(ordered, 0, 1, {}, 1), slice(ordered, 0, 0, -1, 1)), 1, false);
  const AnyTensor is_first = joined({full_like(changes, true, Shape{1}), changes}, 0);
  const AnyTensor starts = positions_of_true(is_first);
  const AnyTensor ends = joined({slice(starts, 0, 1, {}, 1), full_like(starts, count, Shape{1})}, 0);
  const AnyTensor inverse = run(ops::Scatter{0, "unique", true}, all, order, cumsum(is_first, 0) - 1);
  return {index_select(slices, axis, index_select(order, 0, starts)), reshape(inverse, inverse_shape),
          ends - starts};
}

AnyTensor bincount(const AnyTensor& x, const AnyTensor& weights, std::int64_t minlength) {
  if (x.rank() != 1 || is_inexact(x.dtype()))
    fail("bincount: expected a vector of integers, got {} {}", x.dtype(), x.shape());
  if (weights.defined() && weights.shape() != x.shape())
    fail("bincount: expected weights of shape {}, got {}", x.shape(), weights.shape());
  if (minlength < 0) fail("bincount: expected a minlength that is not negative, got {}", minlength);
  const AnyTensor index = cast(x, DType::i64);
  const std::int64_t largest =
      x.shape()[0] == 0
          ? -1
          : read_size(amax(index) + zero_if_all(amin(index) >= 0, "bincount", "a number is negative"));
  const AnyTensor terms = weights.defined() ? as_inexact(weights) : full_like(index, 1);
  const std::int64_t size =
      std::max(std::min(largest, std::numeric_limits<std::int64_t>::max() - 1) + 1, minlength);
  return accumulate({0, "bincount"}, full_like(terms, 0, Shape{size}), index, terms);
}

AnyTensor histc(const AnyTensor& x, std::int64_t bins, double min, double max) {
  if (bins < 1) fail("histc: expected a positive number of bins, got {}", bins);
  if (!(min <= max) || !std::isfinite(max - min))
    fail("histc: expected a finite range, got {} to {}", min, max);
  const AnyTensor values = widen(as_inexact(flatten(stop_gradient(x), 0, -1)));
  const bool is_own = min == max && values.shape()[0] > 0;
  AnyTensor low = is_own ? amin(values) : full_like(values, min, Shape());
  AnyTensor high = is_own ? amax(values) : full_like(values, max, Shape());
  if (is_own) low = low + zero_if_all(isfinite(values), "histc", "the range of the elements is not finite");
  const AnyTensor margin = cast(equal(low, high), values.dtype());
  low = low - margin;
  high = high + margin;
  const AnyTensor is_inside = (values >= low) & (values <= high);
  const AnyTensor bin =
      where(is_inside, minimum(cast((values - low) * bins / (high - low), DType::i64), bins - 1), 0);
  // Integers count exactly where f32 would stall.
  return cast(
      run(ops::ScatterAdd{0, "histc"}, full_like(bin, 0, Shape{bins}), bin, cast(is_inside, DType::i64)),
      x.dtype());
}

AnyTensor count_nonzero(const AnyTensor& x, const Axes& dims) { return sum(cast(x, DType::boolean), dims); }

}  // namespace kiln::detail
