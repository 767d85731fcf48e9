#include <algorithm>
#include <cmath>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Reductions, device_names_for_schedules());
KILN_SUITE_ON(LongRows, (std::vector<std::string>{"general", "cuda", "vulkan"}));

using T = Tensor<>;
using Row = std::vector<double>;

struct Reducer {
  const char* name;
  T (*op)(T, const Axes&, bool);
  double (*reference)(const Row&);
  Takes takes;
  Gives gives;
};

double average(const Row& row) { return total(row) / static_cast<double>(row.size()); }
double first_largest(const Row& row) {
  return static_cast<double>(std::ranges::max_element(row) - row.begin());
}
double first_smallest(const Row& row) {
  return static_cast<double>(std::ranges::min_element(row) - row.begin());
}
double all_set(const Row& row) { return std::ranges::count(row, 0) == 0 ? 1 : 0; }
double any_set(const Row& row) { return std::ranges::count(row, 0) < std::ssize(row) ? 1 : 0; }

std::optional<std::int64_t> only(const Axes& axes) {
  return axes.rank() == 1 ? std::optional(axes[0]) : std::nullopt;
}
T argmax_over(T x, const Axes& axes, bool keepdim) { return argmax(std::move(x), only(axes), keepdim); }
T argmin_over(T x, const Axes& axes, bool keepdim) { return argmin(std::move(x), only(axes), keepdim); }

const Reducer reducers[] = {
    {"sum", sum, total, Takes::anything, Gives::widened_sum},
    {"amax", amax, [](const Row& row) { return std::ranges::max(row); }, Takes::anything, Gives::same},
    {"argmax", argmax_over, first_largest, Takes::numbers, Gives::position},
    {"mean", mean, average, Takes::reals, Gives::same},
    {"amin", amin, [](const Row& row) { return std::ranges::min(row); }, Takes::anything, Gives::same},
    {"argmin", argmin_over, first_smallest, Takes::numbers, Gives::position},
    {"all", all, all_set, Takes::anything, Gives::boolean},
    {"any", any, any_set, Takes::anything, Gives::boolean},
};

/// Appends the case, unless the reducer cannot take these axes.
void add_case(std::vector<Case>& cases, const Reducer& f, const Shape& shape, const Axes& axes) {
  if (f.gives == Gives::position && axes.rank() != 1 && axes.rank() != shape.rank()) return;
  const bool keepdim = cases.size() % 2 == 0;
  const auto reference = [&f, axes, keepdim](const Arrays& x) {
    Array result = fold_rows(x[0], axes, f.reference);
    if (!keepdim) result.shape = without_axes(result.shape, axes);
    return result;
  };
  cases.push_back({f.name + (" over " + to_string(axes)),
                   {{shape, -1.5, 2}},
                   [&f, axes, keepdim](Operands& x) { return f.op(x[0], axes, keepdim); },
                   reference,
                   f.takes,
                   f.gives});
}

TEST_P(Reductions, EveryDtype) {
  std::vector<Case> cases;
  for (const Reducer& reducer : reducers) add_case(cases, reducer, {3, 12, 5}, 1);
  check(cases);
}

TEST_P(Reductions, EverySubsetOfAxes) {
  std::vector<Case> cases;
  for (int subset = 1; subset < 16; ++subset) {
    Axes axes;
    for (int axis = 0; axis < 4; ++axis) {
      if ((subset >> axis & 1) != 0) axes.push_back(axis);
    }
    for (int kind = 0; kind < 6; ++kind) {
      if (!compiles_kernels() || kind == subset % 6) add_case(cases, reducers[kind], {3, 4, 5, 4}, axes);
    }
  }
  check(cases, Effort::sample);
}

void check_geometries(std::initializer_list<std::pair<Shape, Axes>> geometries) {
  std::vector<Case> cases;
  int turn = 0;
  for (const auto& [shape, axes] : geometries) {
    ++turn;
    for (int kind = 0; kind < 3; ++kind) {
      if (!compiles_kernels() || kind == turn % 3)
        add_case(cases, reducers[kind + turn % 2 * 3], shape, axes);
    }
  }
  check(cases, Effort::sample);
}

TEST_P(Reductions, RowsOfEveryNumberOfLanes) {
  check_geometries({{{300, 1}, 1},
                    {{300, 2}, 1},
                    {{70, 7}, 1},
                    {{33, 16}, 1},
                    {{9, 31}, 1},
                    {{9, 128}, 1},
                    {{5, 257}, 1},
                    {{3, 509}, 1},
                    {{3, 1031}, 1},
                    {{2, 4096}, 1}});
}

TEST_P(Reductions, Columns) {
  check_geometries(
      {{{2, 300}, 0}, {{7, 3}, 0}, {{61, 16}, 0}, {{257, 2}, 0}, {{130, 37}, 0}, {{3, 101, 8}, 1}});
}

// Long enough to be cut into parts: evenly, with a tail, and along an outer axis.
TEST_P(Reductions, LongRowsInParts) {
  check_geometries({{{65536}, 0}, {{70001}, 0}, {{2, 40009}, 1}, {{8209, 8}, 0}, {{37, 2, 1021}, {0, 2}}});
}

TEST_P(LongRows, InSeveralSweeps) {
  for (const std::int64_t length : {16384, 20011}) {
    const Tensor<> x = randn({70, length});
    const Tensor<> want = softmax(x.to(Device("cpu-nofusion")).to(DType::f64), 1) * length;
    EXPECT_TRUE(agrees((softmax(x, 1) * length).to(want.device()).to(DType::f64), want, 1e-5));
  }
}

// Workgroup memory holds all of a row, all but a short rest, or only its start, of one input or of two.
TEST_P(LongRows, ThatAreCachedBetweenSweeps) {
  const auto compute = [](const T& x, const T& other) {
    const T wide = x.to(DType::f32);
    const T centred = wide - amax(wide, 1, true);
    const T product = centred * other.to(DType::f32);
    return std::vector{centred / mean(centred * centred, 1, true), product - mean(product, 1, true)};
  };
  for (const auto& [length, dtype] : {std::pair(16384, DType::f16), std::pair(33000, DType::bf16),
                                      std::pair(40004, DType::f32), std::pair(50257, DType::bf16)}) {
    const T x = randn({70, length}, {.dtype = dtype});
    const T other = randn({70, length}, {.dtype = DType::f16});
    const Device plain("cpu-nofusion");
    for (std::size_t i = 0; i < 2; ++i) {
      sync(default_device());
      const T got = compute(x, other)[i];
      EXPECT_TRUE(agrees(got.to(plain), compute(x.to(plain), other.to(plain))[i], 1e-4))
          << length << ", " << i;
    }
  }
}

TEST_P(Reductions, ScalarsAndEmptyTensors) {
  std::vector<Case> cases;
  for (const Reducer& reducer : reducers) {
    if (!compiles_kernels() || cases.size() < 3) add_case(cases, reducer, {}, {});
    add_case(cases, reducer, {0, 3}, 1);
  }
  for (const int kind : {0, 3, 6, 7}) add_case(cases, reducers[kind], {2, 0, 3}, 1);
  check(cases, Effort::sample);
  EXPECT_TRUE(holds(sum(tensor(3.0), -1), {3}));
}

TEST_P(Reductions, NaNWinsAndInfinitiesCount) {
  const T x = tensor({{1.0, nan, 3.0, nan}, {-inf, -inf, -inf, -inf}, {inf, 0.0, -inf, inf}});
  EXPECT_TRUE(holds(sum(x, 1), {nan, -inf, nan}));
  EXPECT_TRUE(holds(amax(x, 1), {nan, -inf, inf}));
  EXPECT_TRUE(holds(amin(x, 1), {nan, -inf, -inf}));
  EXPECT_TRUE(holds(argmax(x, 1), {1, 0, 0}));
  EXPECT_TRUE(holds(argmin(x, 1), {1, 0, 2}));
  EXPECT_TRUE(holds(all(x, 1), {1, 1, 0}));
  EXPECT_TRUE(holds(any(x * 0 == 0, 1), {1, 0, 1}));
}

TEST_P(Reductions, ArgmaxFindsTheFirstAcrossParts) {
  std::vector<float> values(200'003, 1.F);
  values.back() = 2;
  EXPECT_TRUE(holds(argmax(tensor(values)), {200'002}));
  values[150'000] = values[70'001] = 2;
  EXPECT_TRUE(holds(argmax(tensor(values)), {70'001}));
  values[199'999] = values[120'000] = std::nanf("");
  EXPECT_TRUE(holds(argmax(tensor(values)), {120'000}));
  EXPECT_TRUE(holds(amax(tensor(values)), {nan}));
}

TEST_P(Reductions, TiesShareTheGradient) {
  const T x = tensor({{1.0, 3.0, 3.0, 0.0}, {2.0, 2.0, 2.0, 2.0}}).require_grad();
  EXPECT_TRUE(holds(sum(amax(x, 1)).backward()[x], {0, 0.5, 0.5, 0, 0.25, 0.25, 0.25, 0.25}));
  EXPECT_TRUE(holds(sum(amin(x, 1)).backward()[x], {0, 0, 0, 1, 0.25, 0.25, 0.25, 0.25}));
}

TEST_P(Reductions, NarrowTypesAccumulateWide) {
  EXPECT_TRUE(holds(sum(ones({4096}, {.dtype = DType::bf16})), {4096}));
  EXPECT_TRUE(holds(mean(full({100'000}, 100, {.dtype = DType::f16})), {100}));
  EXPECT_TRUE(holds(sum(full({1000}, 255, {.dtype = DType::u8})), {255'000}));
  EXPECT_TRUE(holds(sum(full({4}, 1 << 30, {.dtype = DType::i32})), {0x1p32}));
}

TEST_P(Reductions, TheMeanOfMoreHalvesThanAHalfCanCountHasAGradient) {
  const T x = ones({1 << 17}, {.dtype = DType::f16}).require_grad();
  EXPECT_TRUE(holds(mean(x).backward()[x].slice(0, 0, 1), {0x1p-17}));
  EXPECT_TRUE(holds(amax(x).backward()[x].slice(0, 0, 1), {0x1p-17}));
}

}  // namespace
}  // namespace kiln::test
