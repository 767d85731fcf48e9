#include <functional>
#include <limits>
#include <optional>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Shapes);

using T = Tensor<>;
using I = const Index&;

constexpr std::int64_t huge = std::numeric_limits<std::int64_t>::max();

/// An op that only moves elements: `origin` says where each comes from, or that it is zero.
Case moves(const std::string& name, const Shape& from, const Shape& to, const std::function<T(T)>& op,
           const std::function<std::optional<Index>(I)>& origin) {
  const auto reference = [=](const Arrays& x) {
    Array result = Array::filled(to);
    for (I at : Indices(to)) {
      if (const std::optional<Index> source = origin(at)) result[at] = x[0][*source];
    }
    return result;
  };
  return {name, {{from}}, [op](Operands& x) { return op(x[0]); }, reference, Takes::anything};
}

TEST_P(Shapes, Parts) {
  check(
      {
          moves(
              "narrow", {3, 5}, {3, 2}, [](T x) { return narrow(std::move(x), 1, -3, 2); },
              [](I i) { return Index{i[0], i[1] + 2}; }),
          moves(
              "split", {7, 2}, {1, 2}, [](const T& x) { return split(x, 3).at(2); },
              [](I i) { return Index{6, i[1]}; }),
          moves(
              "split by sizes", {2, 7}, {2, 4}, [](const T& x) { return split(x, {2, 0, 4, 1}, -1).at(2); },
              [](I i) { return Index{i[0], i[1] + 2}; }),
          moves(
              "chunk", {5, 2}, {2, 2}, [](const T& x) { return chunk(x, 4).at(1); },
              [](I i) { return Index{i[0] + 2, i[1]}; }),
          moves(
              "diagonal", {5, 3}, {3}, [](T x) { return diagonal(std::move(x)); },
              [](I i) { return Index{i[0], i[0]}; }),
          moves(
              "diagonal above", {5, 3}, {2}, [](T x) { return diagonal(std::move(x), 1); },
              [](I i) { return Index{i[0], i[0] + 1}; }),
          moves(
              "diagonal of swapped axes", {5, 2, 4}, {2, 3},
              [](T x) { return diagonal(std::move(x), 2, -1, 0); },
              [](I i) { return Index{i[1] + 2, i[0], i[1]}; }),
          moves(
              "diagonal outside", {2, 3}, {0}, [](T x) { return diagonal(std::move(x), -huge - 1, 1, 0); },
              [](I i) { return i; }),
          moves(
              "unfold with overlap", {8, 2}, {3, 2, 3}, [](const T& x) { return x.unfold(0, 3, 2); },
              [](I i) { return Index{2 * i[0] + i[2], i[1]}; }),
          moves(
              "unfold with gaps", {2, 9}, {2, 3, 2}, [](const T& x) { return x.unfold(-1, 2, 3); },
              [](I i) { return Index{i[0], 3 * i[1] + i[2]}; }),
          moves(
              "unfold", {7, 2}, {2, 2, 3}, [](const T& x) { return x.unfold(0, 3, 3); },
              [](I i) { return Index{3 * i[0] + i[2], i[1]}; }),
          moves(
              "unfold a scalar", {}, {1}, [](const T& x) { return x.unfold(0, 1, 3); },
              [](I i) { return i; }),
          moves(
              "tril", {2, 3, 4}, {2, 3, 4}, [](T x) { return tril(std::move(x), 1); },
              [](I i) { return i[2] - i[1] <= 1 ? std::optional(i) : std::nullopt; }),
          moves(
              "triu", {4, 3}, {4, 3}, [](T x) { return triu(std::move(x), -1); },
              [](I i) { return i[1] - i[0] >= -1 ? std::optional(i) : std::nullopt; }),
      },
      Effort::sample);
  EXPECT_EQ(chunk(zeros({5}), 4).size(), 3U);
  EXPECT_EQ(chunk(zeros({0}), 4).size(), 4U);
  EXPECT_EQ(split(zeros({0}), 4).size(), 1U);
}

TEST_P(Shapes, Rearrangements) {
  const auto by_counts = [](std::optional<std::int64_t> size) {
    return [size](T x) { return repeat_interleave(std::move(x), tensor({0, 2, 0, 1, 0}), 1, size); };
  };
  const auto counted = [](I i) { return Index{i[0], i[1] < 2 ? 1 : 3}; };
  check(
      {
          moves(
              "broadcast_to", {3, 1}, {2, 3, 4}, [](const T& x) { return broadcast_to(x, {2, 3, 4}); },
              [](I i) { return i; }),
          moves(
              "flip", {3, 4, 5}, {3, 4, 5}, [](T x) { return flip(std::move(x), {-1, 0}); },
              [](I i) { return Index{2 - i[0], i[1], 4 - i[2]}; }),
          moves(
              "flip nothing", {3}, {3}, [](T x) { return flip(std::move(x), {}); }, [](I i) { return i; }),
          moves(
              "roll", {3, 5}, {3, 5}, [](T x) { return roll(std::move(x), {-1, 12}, {0, 1}); },
              [](I i) { return Index{(i[0] + 1) % 3, (i[1] + 3) % 5}; }),
          moves(
              "roll flattened", {2, 3}, {2, 3}, [](T x) { return roll(std::move(x), 1); },
              [](I i) { return Index{(3 * i[0] + i[1] + 5) % 6 / 3, (i[1] + 2) % 3}; }),
          moves(
              "roll nothing", {0, 3}, {0, 3}, [](T x) { return roll(std::move(x), 1, 0); },
              [](I i) { return i; }),
          moves(
              "tile", {2, 3}, {2, 6, 6}, [](T x) { return tile(std::move(x), {2, 3, 2}); },
              [](I i) { return Index{i[1] % 2, i[2] % 3}; }),
          moves(
              "tile at full rank", {2, 1, 1, 1, 1, 1, 1, 2}, {2, 1, 1, 1, 1, 1, 2, 4},
              [](T x) { return tile(std::move(x), {2, 2}); }, [](I i) { return with(i, 7, i[7] % 2); }),
          moves(
              "tile no times", {2, 3}, {2, 0}, [](T x) { return tile(std::move(x), 0); },
              [](I i) { return i; }),
          moves(
              "repeat_interleave", {2, 3}, {6, 3}, [](T x) { return repeat_interleave(std::move(x), 3, 0); },
              [](I i) { return Index{i[0] / 3, i[1]}; }),
          moves(
              "repeat_interleave flattened", {2, 3}, {12},
              [](T x) { return repeat_interleave(std::move(x), tensor(2)); },
              [](I i) { return Index{i[0] / 6, i[0] / 2 % 3}; }),
          moves("repeat_interleave by counts", {2, 5}, {2, 3}, by_counts({}), counted),
          moves("repeat_interleave to a size", {2, 5}, {2, 3}, by_counts(3), counted),
      },
      Effort::sample);
}

TEST_P(Shapes, Subscripts) {
  check(
      {
          moves(
              "a position", {3, 4}, {4}, [](const T& x) { return x[-1]; },
              [](I i) { return Index{2, i[0]}; }),
          moves(
              "a slice", {5, 2}, {2, 2}, [](const T& x) { return x[Slice{1, {}, 2}]; },
              [](I i) { return Index{1 + 2 * i[0], i[1]}; }),
          moves(
              "positions", {3, 4}, {}, [](const T& x) { return x[{0, 2}]; }, [](I) { return Index{0, 2}; }),
          moves(
              "a column", {3, 4}, {3}, [](const T& x) { return x[{{}, 1}]; },
              [](I i) { return Index{i[0], 1}; }),
          moves(
              "everything", {3, 2, 4, 5}, {1, 2, 4, 3, 1},
              [](const T& x) { return x[{1, new_axis, ellipsis, Slice{1, -1}, new_axis}]; },
              [](I i) { return Index{1, i[1], i[2], i[3] + 1}; }),
          moves(
              "a tensor", {4, 3}, {2, 2, 3}, [](const T& x) { return x[tensor({{1, -1}, {1, -4}})]; },
              [](I i) { return Index{i[1] == 0 ? 1 : 3 - 3 * i[0], i[2]}; }),
          moves(
              "a mask", {2, 2, 3}, {2, 3},
              [](const T& x) { return x[tensor({{false, true}, {true, false}})]; },
              [](I i) { return Index{i[0], 1 - i[0], i[1]}; }),
      },
      Effort::sample);

  const T x = zeros({3, 3}).require_grad();
  const T source = tensor({1.0, 2.0}).require_grad();
  const T y = slice_scatter(slice_scatter(x, source, {Slice{1}, Slice{.step = 2}}), 7, {ellipsis, 1});
  EXPECT_TRUE(holds(y, {0, 7, 0, 1, 7, 2, 1, 7, 2}));
  const Gradients gradients = y.backward(arange(9.0).reshape({3, 3}));
  EXPECT_TRUE(holds(gradients[x], {0, 0, 2, 0, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(holds(gradients[source], {9, 13}));
}

TEST_P(Shapes, ViewsLaunchNothing) {
  const T x = to_tensor(Array::filled({4, 6}));
  const std::int64_t before = settled_stats().kernels_launched;
  const std::vector<T> views{narrow(x, 1, 1, 2), diagonal(x, 1),    diagonal(x, 1, 1, 0),
                             chunk(x, 2)[1],     x.unfold(1, 2, 2), x[{1, Slice{2}, new_axis}]};
  EXPECT_EQ(settled_stats().kernels_launched, before);
}

TEST_P(Shapes, AnOpWithNothingToDoObeysNoGrad) {
  const T x = ones({2}).require_grad();
  const NoGrad untracked;
  for (const T& y : {narrow(x, 0, 0, 2), split(x, 2)[0], chunk(x, 1)[0], flip(x, {}), roll(x, 2), tile(x, 1),
                     repeat_interleave(x, 1), einsum("i", {x}), x[ellipsis], broadcast_to(x, {2}),
                     slice_scatter(x[0], x[1], {ellipsis})})
    EXPECT_FALSE(y.requires_grad());
}

TEST_P(Shapes, BadArgumentsAreRefused) {
  const T x = zeros({2, 3});
  EXPECT_ERROR("narrow: 2 positions from 2 do not fit in axis 1 of [2, 3]", narrow(x, 1, 2, 2));
  EXPECT_ERROR("narrow: 0 positions from -4", narrow(x, 1, -4, 0));
  EXPECT_ERROR("split: the sizes do not add up to 3, the size of axis 1 of [2, 3]", split(x, {1, 1}, 1));
  EXPECT_ERROR("split: the sizes do not add up to 2", split(x, {2, huge}));
  EXPECT_ERROR("split: sizes must not be negative, got -1", split(x, {-1, 3}));
  EXPECT_ERROR("split: expected a positive size, got 0", split(x, 0));
  EXPECT_ERROR("chunk: expected a positive number of chunks, got 0", chunk(x, 0));
  EXPECT_ERROR("chunk: an empty axis makes at most", chunk(zeros({0}), huge));
  EXPECT_ERROR("diagonal: expected two different axes, got 1 and -1", diagonal(x, 0, 1, -1));
  EXPECT_ERROR("unfold: expected a size from 0 to 3 for axis 1 of [2, 3], got 4", x.unfold(1, 4, 1));
  EXPECT_ERROR("unfold: expected a positive step, got 0", x.unfold(1, 2, 0));
  EXPECT_ERROR("tril: expected at least two axes, got shape [3]", tril(x[0]));
  EXPECT_ERROR("flip: axis 1 appears twice", flip(x, {1, -1}));
  EXPECT_ERROR("roll: expected a shift for each of the axes [0, 1]", roll(x, 1, {0, 1}));
  EXPECT_ERROR("tile: expected a count that is not negative, got -1", tile(x, -1));
  EXPECT_ERROR("repeat_interleave: expected counts of shape [3] or [1], got [2]",
               repeat_interleave(x, tensor({1, 2}), 1));
  EXPECT_ERROR("repeat_interleave: a count is negative", repeat_interleave(x, tensor({3, -1}), 0));
  EXPECT_ERROR("repeat_interleave: the counts do not add up to output_size",
               repeat_interleave(x, tensor({1, 2}), 0, 2).to_vector<float>());
  EXPECT_ERROR("subscript: 3 subscripts are too many for shape [2, 3]", x[{0, 0, 0}]);
  EXPECT_ERROR("subscript: index -4 is out of range for axis 1 of [2, 3]", x[{0, -4}]);
  EXPECT_ERROR("subscript: expected at most one ellipsis, got 2", x[{ellipsis, ellipsis}]);
  EXPECT_ERROR("subscript: a mask of shape [3] does not match the axes from 0 on of [2, 3]", x[x[0] > 0]);
  EXPECT_ERROR("subscript: index -3 is out of range for axis 0 of size 2",
               x[tensor({-3})].to_vector<float>());
  EXPECT_ERROR("slice_scatter: a source of shape [2] does not broadcast to [3]",
               slice_scatter(x, ones({2}), {0}));
}

TEST_P(Shapes, SizesThatOverflowAndTooManyAxesAreRefusedAtOnce) {
  const T x = zeros({2, 3});
  constexpr std::int64_t large = std::int64_t{1} << 40;
  EXPECT_ERROR("overflows 64 bits", zeros({large, large}));
  EXPECT_ERROR("tile: the size", tile(x, huge));
  EXPECT_ERROR("repeat_interleave: the size", repeat_interleave(x, huge));
  EXPECT_ERROR("eye: the size", eye(large));
  EXPECT_ERROR("linspace: the size", linspace(0, 1, huge));
  EXPECT_ERROR("randperm: the size", randperm(huge));
  EXPECT_ERROR("overflows 64 bits", one_hot(tensor({0, 1}), huge));
  EXPECT_ERROR("overflows 64 bits", outer(zeros({1}).expand({large}), zeros({1}).expand({large})));

  const T deep = zeros({1, 1, 1, 1, 1, 1, 1, 2});
  EXPECT_ERROR("at most 8", zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}));
  EXPECT_ERROR("at most 8", deep[new_axis]);
  EXPECT_ERROR("at most 8", deep.unfold(7, 1, 1));
  EXPECT_ERROR("at most 8", one_hot(deep.to(DType::i64), 2));
  EXPECT_ERROR("at most 8", einsum("...,z->...z", {deep, x[0]}));
}

}  // namespace
}  // namespace kiln::test
