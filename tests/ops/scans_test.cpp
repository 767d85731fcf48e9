#include <cmath>
#include <functional>
#include <numeric>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Scans);

using T = Tensor<>;
using Values = std::vector<double>;

Array running(Array x, int axis, bool multiplies) {
  for (const Index& at : Indices(x.shape)) {
    if (x.shape.rank() == 0 || at[axis] == 0) continue;
    const double before = x[with(at, axis, at[axis] - 1)];
    x[at] = multiplies ? before * x[at] : before + x[at];
  }
  return x;
}

Case cumsum_case(const Shape& shape, int dim, Takes takes = Takes::anything) {
  return {"cumsum",
          {{shape}},
          [dim](Operands& x) { return cumsum(x[0], dim); },
          [dim](const Arrays& x) { return running(x[0], dim, false); },
          takes,
          Gives::widened_sum};
}

Case cumprod_case(const Shape& shape, int dim, double low, double high) {
  return {"cumprod",
          {{shape, low, high}},
          [dim](Operands& x) { return cumprod(x[0], dim); },
          [dim](const Arrays& x) { return running(x[0], dim, true); }};
}

TEST_P(Scans, ShortLines) {
  check({cumsum_case({3, 4, 5}, 0), cumsum_case({3, 4, 5}, -1), cumprod_case({3, 4, 5}, 1, -2, 2)});
  check({cumsum_case({}, 0), cumsum_case({0, 3}, 0), cumsum_case({0, 3}, 1), cumprod_case({}, -1, -2, 2),
         cumprod_case({3, 0}, 1, -2, 2), cumprod_case({3, 1}, 1, -2, 2)},
        Effort::sample);
}

TEST_P(Scans, LinesThatThreadsShare) {
  std::vector<Case> cases;
  for (const Shape& shape : {Shape{9, 17}, Shape{3, 256}, Shape{2, 1001}, Shape{2, 6200}, Shape{2, 33, 3},
                             Shape{1, 1100, 2}, Shape{1, 5, 300}}) {
    cases.push_back(cumsum_case(shape, 1, Takes::numbers));
    cases.push_back(cumprod_case(shape, 1, 0.97, 1.03));
  }
  check(cases, Effort::sample);
}

TEST_P(Scans, LongSumsKeepTheirDigits) {
  constexpr std::int64_t count = 300'001;
  EXPECT_TRUE(all(cumsum(ones({count}, {.dtype = DType::boolean}), 0) == arange(1, count + 1)).item<bool>());
  EXPECT_NEAR(cumsum(full({count}, 0.1), 0)[-1].item<double>(), 0.1 * count, 0.05);
  EXPECT_EQ(cumsum(ones({1024}, {.dtype = DType::bf16}), 0)[-1].item<double>(), 1024);
  EXPECT_EQ(cumprod(full({39}, 3), 0)[-1].item<std::int64_t>(), 4052555153018976267);
}

TEST_P(Scans, ProductsHaveGradientsAtZeros) {
  const T x =
      tensor({{2, 3, 4, 5}, {2, 0, 4, 5}, {2, 0, 4, 0}, {0, 3, 4, 5}}, {.dtype = DType::f32}).require_grad();
  EXPECT_TRUE(holds(sum(prod(x, 1)).backward()[x], {60, 40, 30, 24, 0, 40, 0, 0, 0, 0, 0, 0, 60, 0, 0, 0}));
  EXPECT_TRUE(
      holds(sum(cumprod(x, 1)).backward()[x], {76, 50, 36, 24, 1, 50, 0, 0, 1, 10, 0, 0, 76, 0, 0, 0}));
}

TEST_P(Scans, ProductsHaveSecondDerivativesAtZeros) {
  const T x = tensor({{2.0, 0.0, 4.0, 0.0}, {0.0, 3.0, -1.0, 5.0}}, {.dtype = DType::f64}).require_grad();
  EXPECT_TRUE(gradgradcheck([](const T& a) { return prod(a, 1); }, {x}));
  EXPECT_TRUE(gradgradcheck([](const T& a) { return cumprod(a, 1); }, {x}));
}

double product(const Values& row) { return std::accumulate(row.begin(), row.end(), 1.0, std::multiplies()); }

double variance(const Values& row, double correction) {
  const auto count = static_cast<double>(row.size());
  const double mean = total(row) / count;
  double squares = 0;
  for (const double value : row) squares += (value - mean) * (value - mean);
  return squares / (count - correction);
}

double log_of_exponentials(Values row) {
  for (double& value : row) value = std::exp(value);
  return std::log(total(row));
}

TEST_P(Scans, StatisticsOverAnyAxes) {
  std::vector<Case> cases;
  bool keepdim = false;
  for (const Axes& dims : {Axes{}, Axes{0}, Axes{-1}, Axes{2, 0}}) {
    keepdim = !keepdim;
    const auto folded = [=](const std::function<double(const Values&)>& combine) {
      return [=](const Arrays& x) {
        const Axes axes = dims.rank() == 0 ? Axes{0, 1, 2} : dims[0] < 0 ? Axes{2} : dims;
        Array result = fold_rows(x[0], axes, combine);
        if (!keepdim) result.shape = without_axes(x[0].shape, axes);
        return result;
      };
    };
    const Input input{{3, 2, 7}};
    cases.push_back({"prod",
                     {{input.shape, 0.7, 1.3}},
                     [=](Operands& x) { return prod(x[0], dims, keepdim); },
                     folded(product)});
    cases.push_back({"var",
                     {input},
                     [=](Operands& x) { return var(x[0], dims, {.keepdim = keepdim}); },
                     folded([](const Values& row) { return variance(row, 1); })});
    cases.push_back({"std",
                     {input},
                     [=](Operands& x) { return kiln::std(x[0], dims, {0.5, keepdim}); },
                     folded([](const Values& row) { return std::sqrt(variance(row, 0.5)); })});
    cases.push_back({"logsumexp",
                     {input},
                     [=](Operands& x) { return logsumexp(x[0], dims, keepdim); },
                     folded(log_of_exponentials),
                     Takes::anything,
                     Gives::real});
  }
  check(cases, Effort::sample);
}

TEST_P(Scans, StatisticsAtTheirEdges) {
  EXPECT_TRUE(holds(prod(zeros({2, 0}), 1), {1, 1}));
  EXPECT_EQ(prod(full({39}, 3, {.dtype = DType::u8})).item<std::int64_t>(), 4052555153018976267);
  EXPECT_TRUE(holds(prod(slice_scatter(full({70'001}, -1.0), 3, {69'000})), {3}));
  EXPECT_TRUE(holds(var(tensor({10000.0, 10001.0, 10002.0})), {1}));
  EXPECT_TRUE(holds(var(tensor({{1.0, 1.0}, {1.0, 2.0}}), 1, {.correction = 3}), {nan, inf}));
  EXPECT_TRUE(holds(var(zeros({0})), {nan}));
  EXPECT_TRUE(holds(kiln::std(tensor({-6e4, 6e4}, {.dtype = DType::f16}), 0, {.correction = 0}), {6e4}));
  EXPECT_TRUE(holds(logsumexp(tensor({{-inf, -inf}, {inf, 1.0}, {-inf, 1e4}, {nan, 1.0}}), 1),
                    {-inf, inf, 1e4, nan}));
  EXPECT_TRUE(holds(logsumexp(zeros({0})), {-inf}));

  const T constant = full({3}, 2.0).require_grad();
  EXPECT_TRUE(holds(kiln::std(constant).backward()[constant], {0, 0, 0}));
  EXPECT_ERROR("var: expected a floating dtype, got i64", var(tensor({1, 2})));
  EXPECT_ERROR("cumsum: axis 1 is out of range for shape [3]", cumsum(constant, 1));
}

TEST_P(Scans, HalfTypesAccumulateInF32) {
  EXPECT_TRUE(holds(sum(ones({1024}, {.dtype = DType::bf16})), {1024}));
  EXPECT_TRUE(holds(mean(full({2}, 60000, {.dtype = DType::f16})), {60000}));
  EXPECT_TRUE(holds(prod(tensor({1024.0, 1024.0, 0x1p-12}, {.dtype = DType::f16})), {256}));
}

}  // namespace
}  // namespace kiln::test
