#include "autodiff/rules/families.hpp"

#include <utility>

#include "core/shape_math.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

// The rules for `prod` and `cumprod` never divide by a factor, so they and their derivatives hold at zeros.
namespace kiln::detail::autodiff {
namespace {

using Reduction = ops::Reduce::Kind;
using Running = ops::Scan::Kind;

bool picks_extreme(const ops::Reduce& op) { return op.kind == Reduction::max || op.kind == Reduction::min; }

/// For each element, the one that a scan in the direction `reverse` meets just before it, or `first`.
AnyTensor previous(AnyTensor x, int axis, bool reverse, double first) {
  const std::int64_t length = x.shape()[axis];
  if (length == 0) return x;
  AnyTensor edge = full(x.executor(), {with_size(x.shape(), axis, 1), x.dtype()}, first);
  AnyTensor rest = run(ops::Slice{axis, reverse ? 1 : 0, length - 1}, std::move(x));
  if (reverse) std::swap(edge, rest);
  return run(ops::Concat{axis}, std::move(edge), std::move(rest));
}

/// For each element, the product of the others along `axes`: those before it times those after it.
AnyTensor product_of_others(AnyTensor x, AxisSet axes) {
  const auto along = [](const AnyTensor& lines, int axis) {
    const auto side = [&](bool reverse) {
      return run(ops::Scan{Running::product, axis, reverse}, previous(lines, axis, reverse, 1));
    };
    return side(false) * side(true);
  };
  // The CPU scans a line on one thread, so a lone long one is cut into rows.
  constexpr std::int64_t width = 1024;
  const std::int64_t count = x.shape().numel();
  if (count >= 64 * width && count == count_along(x.shape(), axes) && x.executor().is_synchronous()) {
    AnyTensor line = reshape(x, {count});
    if (count % width != 0)
      line =
          run(ops::Concat{0}, std::move(line), full(x.executor(), {{width - count % width}, x.dtype()}, 1));
    const AnyTensor rows = reshape(std::move(line), {-1, width});
    const AnyTensor totals = run(ops::Reduce{Reduction::prod, axis_set("prod", 1, rows.shape())}, rows);
    return reshape(run(ops::Slice{0, 0, count}, reshape(along(rows, 1) * along(totals, 0), {-1})), x.shape());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.contains(axis) && x.shape()[axis] == count_along(x.shape(), axes) && x.shape()[axis] > 1)
      return along(x, axis);
  }
  Axes order;
  for (const bool is_reduced : {false, true}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes.contains(axis) == is_reduced) order.push_back(axis);
    }
  }
  const Shape lines{drop_axes(x.shape(), axes).numel(), count_along(x.shape(), axes)};
  x = permute(std::move(x), order);
  const Shape permuted = x.shape();
  return permute(reshape(along(reshape(std::move(x), lines), 1), permuted), inverse_permutation(order));
}

}  // namespace

Saves saves(const ops::Reduce& op, std::size_t /*input*/) {
  if (picks_extreme(op)) return {bit(0), bit(0)};
  return {.inputs = op.kind == Reduction::prod ? bit(0) : 0};
}

AnyTensor gradient(const ops::Reduce& op, const RuleContext& c, std::size_t /*input*/) {
  const auto& [shape, dtype] = c.input_specs[0];
  if (picks_extreme(op)) {
    const AnyTensor chosen = equal(c.inputs[0], c.results[0]);
    const AnyTensor ties = run(ops::Reduce{Reduction::sum, op.axes}, chosen);
    return cast(widen(c.gradient) / ties, dtype) * chosen;
  }
  if (op.kind == Reduction::prod)
    return cast(widen(c.gradient) * product_of_others(widen(c.inputs[0]), op.axes), dtype);
  return expand(op.kind == Reduction::mean ? c.gradient / count_along(shape, op.axes) : c.gradient, shape);
}

Saves saves(const ops::Scan& op, std::size_t input) {
  if (op.kind == Running::sum) return {};
  return {bit(0), input == 0 ? bit(0) : 0};
}

AnyTensor gradient(const ops::Scan& op, const RuleContext& c, std::size_t input) {
  if (op.kind == Running::sum) return run(ops::Scan{Running::sum, op.axis, !op.reverse}, c.gradient);
  // Each running value gets its own gradient, and that of the next one times the factor between them.
  AnyTensor total = run(ops::Scan{Running::linear, op.axis, !op.reverse},
                        previous(widen(c.inputs[0]), op.axis, !op.reverse, 0), widen(c.gradient));
  if (input == 0)
    total =
        std::move(total) * previous(c.results[0], op.axis, op.reverse, op.kind == Running::product ? 1 : 0);
  return cast(std::move(total), c.gradient.dtype());
}

}  // namespace kiln::detail::autodiff
