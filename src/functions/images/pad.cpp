#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/indexing.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "kiln/ops/reductions.hpp"
#include "ops/composite/padding.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// Keeps the sum of a size and two amounts within 64 bits.
constexpr std::int64_t largest_amount = std::int64_t{1} << 60;

enum class Side : std::uint8_t { before, after };

/// Appends the `count` positions that go on one side of x.
void append_margin(AnyTensors& parts, const AnyTensor& x, int axis, Side side, std::int64_t count,
                   const PadOptions& options) {
  const std::int64_t size = x.shape()[axis];
  const Shape shape = with_size(x.shape(), axis, count);
  // `length` positions of x, `skip` away from one of its ends.
  const auto end_of = [&](Side end, std::int64_t skip, std::int64_t length) {
    if (skip + length > size)
      fail("pad: axis {} of {} is too short for a padding of {} in this mode", axis, x.shape(), count);
    const std::int64_t start = end == Side::before ? skip : size - skip - length;
    return slice(x, axis, start, start + length, 1);
  };
  switch (options.mode) {
    case PadMode::constant: return parts.push_back(full(x.executor(), {shape, x.dtype()}, options.value));
    case PadMode::replicate: return parts.push_back(expand(end_of(side, 0, 1), shape));
    case PadMode::circular:
      return parts.push_back(end_of(side == Side::before ? Side::after : Side::before, 0, count));
    case PadMode::reflect: break;
  }
  const AnyTensor end = end_of(side, 1, count);
  // The CPU copies a few positions faster than it gathers them.
  if (count > 4 || !x.executor().is_synchronous()) return parts.push_back(flip(end, axis));
  for (std::int64_t i = count; i > 0; --i) parts.push_back(slice(end, axis, i - 1, i, 1));
}

/// x without the positions that negative amounts take away.
AnyTensor crop(AnyTensor x, int axis, std::int64_t before, std::int64_t after) {
  const std::int64_t start = std::max<std::int64_t>(-before, 0);
  const std::int64_t end = x.shape()[axis] + std::min<std::int64_t>(after, 0);
  if (start > end)
    fail("pad: {} and {} take away more than axis {} of {} has", before, after, axis, x.shape());
  return slice(std::move(x), axis, start, end, 1);
}

AnyTensor pad_axis(AnyTensor x, int axis, std::int64_t before, std::int64_t after,
                   const PadOptions& options) {
  // Circular padding wraps around the cropped tensor, whereas a reflection may copy cropped elements.
  const bool crops_first = options.mode == PadMode::constant || options.mode == PadMode::circular;
  if (crops_first) x = crop(std::move(x), axis, before, after);
  AnyTensors parts;
  if (before > 0) append_margin(parts, x, axis, Side::before, before, options);
  parts.push_back(x);
  if (after > 0) append_margin(parts, x, axis, Side::after, after, options);
  if (parts.size() > 1) x = cat(parts, axis);
  return crops_first ? x : crop(std::move(x), axis, before, after);
}

AnyTensor pad_in_turn(AnyTensor x, std::span<const std::int64_t> amounts, const PadOptions& options) {
  for (int axis = x.rank() - 1; !amounts.empty() && axis >= 0; --axis, amounts = amounts.subspan(2))
    x = pad_axis(std::move(x), axis, amounts[0], amounts[1], options);
  return x;
}

/// The gradient of `pad_axis`: each margin is added to the positions that it repeats.
AnyTensor fold_margins(const AnyTensor& gradient, int axis, std::int64_t before, std::int64_t after,
                       PadMode mode) {
  const std::int64_t size = gradient.shape()[axis] - before - after;
  AnyTensor folded = slice(gradient, axis, before, before + size, 1);
  for (const Side side : {Side::before, Side::after}) {
    const auto [start, count] =
        side == Side::before ? std::pair(std::int64_t{0}, before) : std::pair(before + size, after);
    if (count == 0 || mode == PadMode::constant) continue;
    AnyTensor margin = slice(gradient, axis, start, start + count, 1);
    if (mode == PadMode::reflect) margin = flip(std::move(margin), axis);
    if (mode == PadMode::replicate) margin = sum(std::move(margin), axis, true);
    const std::int64_t length = margin.shape()[axis];
    const std::int64_t skip = mode == PadMode::reflect ? 1 : 0;
    const std::int64_t first =
        (side == Side::before) != (mode == PadMode::circular) ? skip : size - skip - length;
    margin = slice(folded, axis, first, first + length, 1) + std::move(margin);
    folded = run(ops::SliceScatter{{axis, first, length, 1}}, std::move(folded), std::move(margin));
  }
  return folded;
}

constexpr PrimitiveRules at_once{
    .name = "pad",
    .results =
        [](const ops::Primitive& op, Specs inputs) {
          TensorSpec padded = *inputs[0];
          for (int axis = -padded.shape.rank(); axis < 0; ++axis) {
            const auto [before, after] = Padding::of(op).margins(axis);
            padded.shape[axis] += before + after;
          }
          return ResultSpecs{padded};
        },
    .compute =
        [](const ops::Primitive& op, AnyTensors& inputs) {
          const Padding padding = Padding::of(op);
          return AnyTensors::of(pad_in_turn(std::move(inputs[0]), padding.amounts, padding.options));
        },
    .gradients =
        [](const ops::Primitive& op, const PrimitiveGradient& given) {
          const Padding padding = Padding::of(op);
          AnyTensor gradient = given.gradients[0];
          for (int axis = 0; axis < gradient.rank(); ++axis) {
            const auto [before, after] = padding.margins(axis - gradient.rank());
            if (before + after > 0)
              gradient = fold_margins(gradient, axis, before, after, padding.options.mode);
          }
          return AnyTensors::of(std::move(gradient));
        },
    .known = KnownPrimitive::pad,
    .fuses = true,
    .reads = [](std::size_t /*input*/) { return 0U; }};

/// One axis after the other is a pass over memory for each, which the CPU has a kernel to avoid.
bool suits_one_pass(const AnyTensor& x, std::span<const std::int64_t> amounts, PadMode mode) {
  if (!x.executor().is_synchronous() || is_complex(x.dtype()) || x.shape().numel() == 0 ||
      std::ssize(amounts) / 2 > Padding::most_axes)
    return false;
  int padded_axes = 0;
  for (int axis = -1; !amounts.empty(); --axis, amounts = amounts.subspan(2)) {
    const auto [least, most] = std::minmax(amounts[0], amounts[1]);
    const bool is_copy = mode == PadMode::reflect || mode == PadMode::circular;
    if (least < 0 || (is_copy && most + (mode == PadMode::reflect ? 1 : 0) > x.shape()[axis])) return false;
    padded_axes += most > 0 ? 1 : 0;
  }
  return padded_axes > 1;
}

}  // namespace

AnyTensor pad(AnyTensor x, std::span<const std::int64_t> amounts, const PadOptions& options) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.rank())
    fail("pad: expected two amounts for each of at most {} axes, got {} amounts", x.rank(), amounts.size());
  if (options.mode != PadMode::constant && options.value != 0)
    fail("pad: only the constant mode takes a value, got {}", options.value);
  for (const std::int64_t amount : amounts) {
    if (amount < -largest_amount || amount > largest_amount)
      fail("pad: expected amounts within 2^60, got {}", amount);
  }
  if (!fits(options.value, x.dtype())) fail("pad: {} does not fit in {}", options.value, x.dtype());
  if (!suits_one_pass(x, amounts, options.mode)) return pad_in_turn(std::move(x), amounts, options);
  Padding padding{options};
  std::ranges::copy(amounts, padding.amounts.begin());
  return run_primitive(padding.as_op(at_once), AnyTensors::of(std::move(x)))[0];
}

}  // namespace kiln::detail
