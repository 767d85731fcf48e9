#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "kiln/ops/indexing.hpp"
#include "kiln/ops/reductions.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// x with `count` times the size along `axis`, by repeating the whole axis or else each of its positions.
AnyTensor repeat(std::string_view op, AnyTensor x, int axis, std::int64_t count, bool whole_axis) {
  if (count < 0) fail("{}: expected a count that is not negative, got {}", op, count);
  if (count == 1) return x;
  const Shape shape = x.shape();
  const int new_axis = whole_axis ? 1 : 2;
  const Shape lines = around_axis(shape, axis);
  const Shape repeated = insert_axis(lines, new_axis, count);
  check_spec(op, {repeated, x.dtype()});
  x = expand(reshape(std::move(x), insert_axis(lines, new_axis, 1)), repeated);
  return reshape(std::move(x), with_size(shape, axis, shape[axis] * count));
}

/// The index that holds 0 `repeats[0]` times, then 1 `repeats[1]` times, and so on.
AnyTensor repeated_positions(const AnyTensor& repeats, std::optional<std::int64_t> output_size) {
  constexpr std::string_view op = "repeat_interleave";
  const AnyTensor total = sum(repeats);
  AnyTensor zero = zero_if_all(map(Fn::ge, repeats, 0), op, "a count is negative");
  if (output_size)
    zero = zero + zero_if_all(equal(total, *output_size), op, "the counts do not add up to output_size");
  const std::int64_t size = output_size ? *output_size : read_size(total + zero);
  check_spec(op, {{size}, DType::i64});

  // The position goes up by one wherever a run ends.
  Executor& executor = repeats.executor();
  AnyTensor steps = run(ops::ScatterAdd{0, op}, full(executor, {{size + 1}, DType::i64}, 0),
                        scan(ops::Scan::Kind::sum, repeats, 0) + zero, full(executor, repeats.spec(), 1));
  return scan(ops::Scan::Kind::sum, slice(std::move(steps), 0, 0, size, 1), 0);
}

}  // namespace

AnyTensor flip(AnyTensor x, const Axes& dims) {
  const AxisSet axes = dims.rank() == 0 ? AxisSet() : axis_set("flip", dims, x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t size = x.shape()[axis];
    if (!axes.contains(axis) || size < 2) continue;
    AnyTensor backwards = arange(x.executor(), size - 1, -1, -1, {});
    x = gather_lines({.axis = axis, .caller = "flip", .distinct = true, .is_own_inverse = true}, std::move(x),
                     std::move(backwards));
  }
  return x;
}

AnyTensor roll(AnyTensor x, const Sizes& shifts, const Axes& dims) {
  const Shape shape = x.shape();
  if (shifts.rank() != std::max(dims.rank(), 1))
    fail("roll: expected a shift for each of the axes {}, or one if there are none, got {}", dims, shifts);
  if (dims.rank() == 0) return reshape(roll(flatten(std::move(x), 0, -1), shifts, 0), shape);
  for (int i = 0; i < dims.rank(); ++i) {
    const int axis = wrap_existing_axis("roll", dims[i], shape);
    if (shape[axis] == 0 || shifts[i] % shape[axis] == 0) continue;
    const std::int64_t cut = -(shifts[i] % shape[axis]);
    std::array parts{slice(x, axis, cut, {}, 1), slice(x, axis, 0, cut, 1)};
    x = cat(parts, axis);
  }
  return x;
}

AnyTensor tile(AnyTensor x, const Sizes& counts) {
  while (x.rank() < counts.rank()) x = unsqueeze(std::move(x), 0);
  const int rank = x.rank();
  if (2 * rank > max_rank || std::ranges::any_of(counts, [](std::int64_t count) { return count < 0; })) {
    for (int i = 1; i <= counts.rank(); ++i) x = repeat("tile", std::move(x), rank - i, counts[-i], true);
    return x;
  }
  // With an axis for each count, one copy repeats along all axes.
  Shape given;
  Shape repeated;
  for (int axis = -rank; axis < 0; ++axis) {
    given = concat_shapes(given, {1, x.shape()[axis]});
    repeated = concat_shapes(repeated, {-axis > counts.rank() ? 1 : counts[axis], x.shape()[axis]});
  }
  if (repeated == given) return x;
  check_spec("tile", {repeated, x.dtype()});
  Shape tiled;
  for (int axis = 0; axis < rank; ++axis) tiled.push_back(repeated[2 * axis] * repeated[2 * axis + 1]);
  return reshape(expand(reshape(std::move(x), given), repeated), tiled);
}

AnyTensor repeat_interleave(AnyTensor x, Operand repeats, std::optional<std::int64_t> dim,
                            std::optional<std::int64_t> output_size) {
  constexpr std::string_view op = "repeat_interleave";
  if (!dim) x = flatten(std::move(x), 0, -1);
  const int axis = wrap_existing_axis(op, dim.value_or(0), x.shape());
  if (repeats.scalar) return repeat(op, std::move(x), axis, repeats.scalar->integer(), false);

  const Shape each{x.shape()[axis]};
  if (!broadcasts_to(repeats.tensor.shape(), each))
    fail("{}: expected counts of shape {} or [1], got {}", op, each, repeats.tensor.shape());
  const AnyTensor counts = expand(as_index(op, std::move(repeats.tensor)), each);
  return gather_lines({axis, op}, std::move(x), repeated_positions(counts, output_size));
}

}  // namespace kiln::detail
