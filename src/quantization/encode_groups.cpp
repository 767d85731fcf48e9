#include <cmath>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/elementwise.hpp"
#include "ops/composite/grouped.hpp"
#include "ops/operators.hpp"
#include "quantization/grouped.hpp"

namespace kiln::detail {
namespace {

using Kind = ops::Reduce::Kind;

/// bf16 has the range of f32. Its few digits cost little, since the integers are chosen for the rounded
/// scale.
constexpr DType scale_dtype = DType::bf16;

/// Of a few scales around the one that maps the extreme to the least integer, the one with the least squared
/// error. It is negative if the extreme is positive, because the range reaches further below 0.
AnyTensor symmetric_scales(const AnyTensor& groups, const AnyTensor& extreme, int bits) {
  const int half = default_zero_point(bits);
  // With 8 bits the error is already too small to matter.
  if (bits == 8) return extreme / -half;
  const AnyTensor unit = groups / extreme;
  AnyTensor best = full(groups.executor(), extreme.spec(), -1.0 / half);
  AnyTensor best_gain = full(groups.executor(), extreme.spec(), 0);
  for (const double stretch : {0.0, -1.0, -0.5, 0.5, 1.0}) {
    const AnyTensor integers = clamp(map(Fn::round, unit * -(half + stretch)), -half, half - 1);
    const AnyTensor overlap = sum(unit * integers, 2, true);
    const AnyTensor fitted = overlap / sum(square(integers), 2, true);
    const AnyTensor is_better = map(Fn::gt, overlap * fitted, best_gain);
    best = where(is_better, fitted, best);
    best_gain = where(is_better, overlap * fitted, best_gain);
  }
  return extreme * best;
}

/// The parts for f32 groups [R, G, size], which are to be decoded into `dtype`.
AnyTensors encode_groups(const AnyTensor& groups, const QuantizeOptions& options, DType dtype) {
  const int most = (1 << options.bits) - 1;
  const AnyTensor high = map(Fn::maximum, reduce(Kind::max, groups, 2, true), 0);
  const AnyTensor low = map(Fn::minimum, reduce(Kind::min, groups, 2, true), 0);
  AnyTensor scales = options.zero_point
                         ? high / most - low / most
                         : symmetric_scales(groups, where(map(Fn::gt, high, -low), high, low), options.bits);
  // An infinite scale becomes NaN. Where a scale is 0 the quotients are NaN, which become the integer 0.
  scales = cast(scales + (scales - scales), scale_dtype);
  const auto as_integers = [&](AnyTensor x) { return cast(clamp(std::move(x), 0, most), DType::i32); };
  // Rounding must not carry a value past the dtype's largest, and the f32 in which it is decoded has its own.
  const DTypeTraits& traits = traits_of(is_half(dtype) ? dtype : DType::f32);
  const double largest = std::ldexp(1 - std::ldexp(1.0, -traits.digits), traits.range);
  const AnyTensor limit = map(Fn::floor, largest / map(Fn::abs, widen(scales)));
  const AnyTensor steps = clamp(map(Fn::round, groups / widen(scales)), -limit, limit);
  const AnyTensor zeros =
      options.zero_point ? as_integers(map(Fn::round, -low / widen(scales))) : AnyTensor();
  const AnyTensor integers =
      as_integers(options.zero_point ? steps + zeros : steps + default_zero_point(options.bits));

  const std::int64_t count = integers_per_word(options.bits);
  AnyTensor words;
  for (std::int64_t place = 0; place < count; ++place) {
    AnyTensor field = map(Fn::shift_left, slice(integers, 2, place, {}, count), place * options.bits);
    words = place == 0 ? std::move(field) : map(Fn::bitwise_or, std::move(words), std::move(field));
  }
  AnyTensors parts{flatten(words, 1, 2), squeeze(scales, 2)};
  if (options.zero_point) parts.push_back(squeeze(cast(zeros, DType::u8), 2));
  return parts;
}

}  // namespace

AnyTensor Grouped::encode(const AnyTensor& x, const QuantizeOptions& options) {
  const std::int64_t size = options.group_size;
  if (options.bits != 4 && options.bits != 8) fail("quantize: expected 8 or 4 bits, got {}", options.bits);
  if (size < 1 || size % least_group_size != 0 || size > 1 << 20)
    fail("quantize: expected a group size that is a multiple of {} up to 2^20, got {}", least_group_size,
         size);
  if (x.rank() < 2 || x.shape().numel() == 0)
    fail("quantize: groups need a tensor with elements and at least 2 axes, got shape {}", x.shape());

  Executor& executor = x.executor();
  const AnyTensor matrix = flatten(x, 1, -1);
  const auto [rows, depth] = std::pair(matrix.shape()[0], matrix.shape()[1]);
  const std::int64_t groups = ceil_div(depth, size);
  // The temporaries take several times the memory of their rows.
  const std::int64_t step = rows_at_a_time(executor, 8 * depth);
  AnyTensors parts;
  for (std::int64_t first = 0; first < rows; first += step) {
    AnyTensors pieces{cast(detail::decode(slice(matrix, 0, first, first + step, 1)), DType::f32)};
    const std::int64_t count = pieces[0].shape()[0];
    if (groups * size > depth) {
      pieces.push_back(full(executor, {{count, groups * size - depth}, DType::f32}, 0));
      pieces = {cat(pieces, 1)};
    }
    AnyTensors encoded =
        encode_groups(reshape(std::move(pieces[0]), {count, groups, size}), options, x.dtype());
    for (std::size_t i = 0; i < encoded.size(); ++i) {
      if (first == 0)
        parts.push_back(full(executor, {with_size(encoded[i].shape(), 0, rows), encoded[i].dtype()}, 0));
      parts[i] = slice_scatter(std::move(parts[i]), std::move(encoded[i]), 0, first, first + count, 1);
    }
    flush(executor);
  }
  return make(x.spec(), {options.bits}, std::move(parts));
}

}  // namespace kiln::detail
