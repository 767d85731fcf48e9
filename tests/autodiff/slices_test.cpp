// The gradients of many slices and gathers of one tensor.
#include <algorithm>

#include "autodiff/helpers.hpp"
#include "support/cost.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Slices, main_device_names());

using T = Tensor<>;

TEST_P(Slices, AddUpHoweverTheyLie) {
  struct Cut {
    int axis, start, end, step = 1;
  };
  const std::vector<std::vector<Cut>> cases = {
      {{1, 4, 6}, {1, 0, 1}, {1, 1, 4}},             // All of the axis, out of order.
      {{1, 0, 2}, {1, 4, 6}},                        // With a gap.
      {{1, 0, 4}, {1, 3, 5}},                        // As many as the axis has, with an overlap.
      {{1, 3, 5}, {1, 0, 4}},                        // The same the other way round.
      {{1, 2, 4}, {1, 2, 4}, {1, 0, 2}},             // One twice.
      {{1, 0, 6, 2}, {1, 1, 6, 2}},                  // Interleaved.
      {{1, 0, 3, 2}, {1, 3, 6}, {1, 1, 2}},          // One within another's step.
      {{0, 0, 1}, {1, 1, 6}},                        // Along two axes.
      {{1, 3, 3}, {1, 3, 6}, {1, 0, 3}, {1, 0, 6}},  // Nothing, and everything.
  };
  for (const std::vector<Cut>& cuts : cases) {
    const T x = ones({2, 6}).require_grad();
    std::vector<double> want(12, 0.5);
    T loss = sum(x) / 2;
    double factor = 1;
    for (const auto [axis, start, end, step] : cuts) {
      const T part = x.slice(axis, start, end, step);
      loss = loss + sum(part * (factor + arange(part.numel()).reshape(part.shape())));
      double next = factor;
      for (int i = 0; i < 12; ++i) {
        const int along = axis == 0 ? i / 6 : i % 6;
        if (along >= start && along < end && (along - start) % step == 0) want[i] += next++;
      }
      factor *= 16;
    }
    EXPECT_TRUE(holds(loss.backward()[x], want)) << "case " << &cuts - cases.data();
  }
}

TEST_P(Slices, HaveSecondDerivatives) {
  const T x = leaf({1, 2, 3, 4});
  const T slope = sum(square(x.slice(0, 0, 2)) * x.slice(0, 2, 4)).backward({.create_graph = true})[x];
  EXPECT_TRUE(holds(slope, {6, 16, 1, 4}));
  EXPECT_TRUE(holds(sum(slope).backward()[x], {8, 12, 2, 4}));
}

TEST_P(Slices, AreJoinedOnce) {
  constexpr int rows = 50;
  const T x = ones({rows, 4}).require_grad();
  T total = x[0];
  for (int row = 1; row < rows; ++row) total = total + x[row];
  const T seed = ones({4}) + 1;
  Gradients gradients;
  EXPECT_EQ(cost_of([&] { gradients = total.backward(seed); }).allocations, 1);
  EXPECT_TRUE(holds(gradients[x], std::vector(rows * 4, 2.0)));
}

TEST_P(Slices, AddUpWithGathersAndCastsInAnyOrder) {
  const T rows = tensor({2, 0, 2});
  const std::vector<std::function<T(const T&)>> uses = {
      [](const T& x) { return sum(x); },
      [](const T& x) { return sum(x.to(DType::bf16) * 256).to(DType::f32); },
      [](const T& x) { return sum(x[1]) * 4; },
      [&](const T& x) { return sum(embedding(rows, x)) / 8; },
  };
  for (std::vector order{0, 1, 2, 3}; std::ranges::next_permutation(order).found;) {
    const T x = ones({3, 1}).require_grad();
    // Its gradient is the very tensor that x's sum starts from.
    const T other = zeros({3, 1}).require_grad();
    T loss = zeros({});
    for (const int use : order) loss = loss + uses[use](use == 0 ? x + other : x);
    const Gradients gradients = loss.backward();
    EXPECT_TRUE(agrees(gradients[x], tensor({{257.125F}, {261.F}, {257.25F}}), 0));
    EXPECT_TRUE(holds(gradients[other], {1, 1, 1}));
  }
}

TEST_P(Slices, SmallGatheredRowsAreNotRoundedAwayByALargerGradient) {
  const T x = ones({1, 1}).require_grad();
  const T earlier = sum(x);
  const T between = sum(embedding(zeros({64}, {.dtype = DType::i64}), x)) * 0x1p-26;
  const T later = sum(x);
  EXPECT_TRUE(agrees((earlier + between + later).backward()[x], tensor({{2 + 0x1p-20F}}), 0));
}

TEST_P(Slices, SideBySideAreJoinedWithoutACopyAndStayValues) {
  const T x = tensor({{1.F, 2.F, 3.F}, {4.F, 5.F, 6.F}});
  const T left = x.slice(1, 0, 1);
  const T right = x.slice(1, 1, 3);
  T joined;
  EXPECT_EQ(cost_of([&] { joined = cat({left, right}, 1); }).launches, 0);
  joined += 1;
  EXPECT_TRUE(holds(joined, {2, 3, 4, 5, 6, 7}));
  EXPECT_GT(cost_of([&] { joined = cat({x[{0, Slice{0, 1}}], x[{0, Slice{1, 2}}]}); }).launches, 0)
      << "a part keeps no whole alive";
  EXPECT_TRUE(holds(cat({right, left}, 1), {2, 3, 1, 5, 6, 4}));
  EXPECT_TRUE(holds(cat({left, left, left}, 1), {1, 1, 1, 4, 4, 4}));
  EXPECT_TRUE(holds(cat({x, x}, 0), {1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6}));
}

}  // namespace
}  // namespace kiln::test
