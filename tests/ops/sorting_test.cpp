#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Sorting);

using T = Tensor<>;

/// The first `count` positions of each line in sorted order.
Array order_of(const Array& x, int axis, bool descending, std::int64_t count) {
  Array result = Array::filled(with(x.shape, axis, count));
  std::vector<std::int64_t> order(x.shape[axis]);
  for (const Index& line : Indices(with(x.shape, axis, 1))) {
    std::vector<double> keys(x.shape[axis]);
    for (std::int64_t i = 0; i < x.shape[axis]; ++i) keys[i] = x[with(line, axis, i)];
    std::iota(order.begin(), order.end(), 0);
    const auto precedes = [&](std::int64_t i, std::int64_t j) {
      const double low = keys[descending ? j : i];
      const double high = keys[descending ? i : j];
      return low < high || (std::isnan(high) && !std::isnan(low));
    };
    std::ranges::sort(
        order, [&](std::int64_t i, std::int64_t j) { return precedes(i, j) || (!precedes(j, i) && i < j); });
    for (std::int64_t i = 0; i < count; ++i) result[with(line, axis, i)] = static_cast<double>(order[i]);
  }
  return result;
}

Array picked(const Array& x, int axis, Array order) {
  for (const Index& at : Indices(order.shape))
    order[at] = x[with(at, axis, static_cast<std::int64_t>(order[at]))];
  return order;
}

/// The values and the indices of `op`, which takes the first `count` in sorted order.
void add_cases(std::vector<Case>& cases, const std::string& name, const Shape& shape, int axis,
               bool descending, std::int64_t count, const std::function<ValuesAndIndices<Default>(T)>& op) {
  const auto order = [=](const Arrays& x) { return order_of(x[0], axis, descending, count); };
  cases.push_back({name,
                   {{shape}},
                   [=](Operands& x) { return op(x[0]).values; },
                   [=](const Arrays& x) { return picked(x[0], axis, order(x)); },
                   Takes::anything});
  cases.push_back({name + "'s indices",
                   {{shape}},
                   [=](Operands& x) { return op(x[0]).indices; },
                   order,
                   Takes::anything,
                   Gives::position});
}

TEST_P(Sorting, ValuesIndicesAndGradients) {
  std::vector<Case> cases;
  add_cases(cases, "sort", {3, 70}, 1, false, 70, [](T x) { return sort(std::move(x)); });
  add_cases(cases, "sort", {3, 5, 2}, 1, true, 5, [](T x) { return sort(std::move(x), 1, true); });
  add_cases(cases, "topk", {70, 3}, 0, true, 4, [](T x) { return topk(std::move(x), 4, 0); });
  add_cases(cases, "max", {3, 5, 2}, 1, true, 1, [](T x) { return max(std::move(x), 1, true); });
  add_cases(cases, "min", {3, 5}, 1, false, 1, [](T x) { return min(std::move(x), -1, true); });
  check(cases);
}

TEST_P(Sorting, LongLinesWithTiesAndSpecialValues) {
  Rng rng(3);
  bool descending = false;
  for (const std::int64_t length : {31, 32, 33, 64, 129, 1000, 4097, 20'011}) {
    Array x = rounded(rng.array({2, length}, -40, 40), DType::i64);
    for (const double special : {nan, -nan, inf, -inf, -0.0, 0.0, 1e-3, nan})
      x.values[rng.integer(0, 2 * length - 1)] = special;
    x = rounded(x, DType::f32);
    descending = !descending;
    const T keys = to_tensor(x, length % 3 == 0 ? DType::f64 : DType::f32);
    EXPECT_TRUE(is_near(Array::of(argsort(keys, 1, descending)), order_of(x, 1, descending, length), 0))
        << length;
    for (const std::int64_t k : {std::int64_t{3}, length / 3}) {
      EXPECT_TRUE(
          is_near(Array::of(topk(keys, k, 1, !descending).indices), order_of(x, 1, !descending, k), 0))
          << k << " of " << length;
    }
  }
}

TEST_P(Sorting, IntegersKeepAllTheirBits) {
  constexpr std::int64_t large = std::int64_t{1} << 62;
  EXPECT_TRUE(holds(argsort(tensor({large + 1, -large, large, -large - 1})), {3, 1, 2, 0}));
  EXPECT_TRUE(all(sort(large - arange(300) * 3).values == large - arange(299, -1, -1) * 3).item<bool>());
}

TEST_P(Sorting, ScalarsAndEmptyTensors) {
  for (const auto& [values, indices] : {sort(tensor(2.5)), topk(tensor(2.5), 1), max(tensor(2.5), 0, true)}) {
    EXPECT_EQ(values.shape(), Shape{});
    EXPECT_EQ(indices.shape(), Shape{});
    EXPECT_TRUE(holds(values + indices, {2.5}));
  }
  EXPECT_EQ(Array::of(sort(zeros({0, 40})).values).shape, (Shape{0, 40}));
  EXPECT_EQ(Array::of(sort(zeros({40, 0})).values).shape, (Shape{40, 0}));
  EXPECT_EQ(Array::of(topk(zeros({2, 40}), 0).values).shape, (Shape{2, 0}));
}

TEST_P(Sorting, OnlyThePickedElementOfATieHasAGradient) {
  const T x = tensor({{1.0, 3.0, 3.0}, {nan, 2.0, nan}}).require_grad();
  const auto [values, indices] = max(x, 1);
  EXPECT_TRUE(holds(values, {3, nan}));
  EXPECT_TRUE(holds(indices, {1, 0}));
  EXPECT_TRUE(holds(sum(values).backward()[x], {0, 1, 0, 1, 0, 0}));
  EXPECT_TRUE(holds(max(x[0]).backward()[x], {0, 0.5, 0.5, 0, 0, 0}));
  EXPECT_TRUE(holds(min(x[0]), {1}));
}

TEST_P(Sorting, BadArgumentsAreRefused) {
  EXPECT_ERROR("topk: expected a k from 0 to 3 for axis 1 of [2, 3], got 4", topk(ones({2, 3}), 4));
  EXPECT_ERROR("topk: expected a k from 0 to 2", topk(ones({2}), -1));
  EXPECT_ERROR("sort: axis 2 is out of range", sort(ones({2, 3}), 2));
  EXPECT_ERROR("max: cannot reduce an empty axis of [2, 0]", max(ones({2, 0}), 1));
}

}  // namespace
}  // namespace kiln::test
