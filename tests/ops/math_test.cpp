#include <algorithm>
#include <cmath>

#include "ops/scalar_functions.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Math);

using T = Tensor<>;
using Values = std::vector<double>;
using enum Takes;
using enum Gives;

const Unary functions[] = {
    {"trunc", trunc, std::trunc, numbers, same},
    {"reciprocal", reciprocal, [](double a) { return 1 / a; }, anything, real, 0.3},
    {"exp2", exp2, std::exp2, anything, real},
    {"log2", log2, std::log2, anything, real, 0.1},
    {"log10", log10, std::log10, anything, real, 0.1},
    {"log1p", log1p, std::log1p, anything, real, -0.8},
    {"tan", tan, std::tan, anything, real, -1.2, 1.2},
    {"asin", asin, std::asin, anything, real, -0.9, 0.9},
    {"acos", acos, std::acos, anything, real, -0.9, 0.9},
    {"atan", atan, std::atan, anything, real},
    {"sinh", sinh, std::sinh, anything, real},
    {"cosh", cosh, std::cosh, anything, real},
    {"asinh", asinh, std::asinh, anything, real},
    {"acosh", acosh, std::acosh, anything, real, 1.1},
    {"atanh", atanh, std::atanh, anything, real, -0.9, 0.9},
    {"erf", erf, std::erf, anything, real},
    {"erfc", erfc, std::erfc, anything, real},
};

const Unary with_numbers[] = {
    {"x^2", [](T x) { return pow(std::move(x), 2); }, [](double a) { return a * a; }, numbers, same},
    {"x^3", [](T x) { return pow(std::move(x), 3); }, [](double a) { return a * a * a; }, numbers, same},
    {"x^4", [](T x) { return pow(std::move(x), 4); }, [](double a) { return a * a * a * a; }, numbers, same},
    {"x^0", [](T x) { return pow(std::move(x), 0); }, [](double /*a*/) { return 1.0; }, numbers, same},
    {"x^0.5", [](T x) { return pow(std::move(x), 0.5); }, std::sqrt, anything, real, 0.1},
    {"x^-0.5", [](T x) { return pow(std::move(x), -0.5); }, [](double a) { return 1 / std::sqrt(a); },
     anything, real, 0.1},
    {"x^-1", [](T x) { return pow(std::move(x), -1.0); }, [](double a) { return 1 / a; }, anything, real,
     0.3},
    {"x^1.3", [](T x) { return pow(std::move(x), 1.3); }, [](double a) { return std::pow(a, 1.3); }, anything,
     real, 0.1},
    {"1.3^x", [](T x) { return pow(1.3, std::move(x)); }, [](double a) { return std::pow(1.3, a); }, reals,
     same},
    {"atan2(0.3, x)", [](T x) { return atan2(0.3, std::move(x)); },
     [](double a) { return std::atan2(0.3, a); }, anything, real},
    {"clamp(x, 0, 1)", [](T x) { return clamp(std::move(x), 0, 1); },
     [](double a) { return std::clamp(a, 0.0, 1.0); }, numbers, same},
    {"clamp(x, 1)", [](T x) { return clamp(std::move(x), 1); }, [](double a) { return std::max(a, 1.0); },
     numbers, same},
    {"clamp(x, {}, 0.5)", [](T x) { return clamp(std::move(x), {}, 0.5); },
     [](double a) { return std::min(a, 0.5); }, anything, real},
    {"sub(x, 2, 3)", [](T x) { return sub(std::move(x), 2, 3); }, [](double a) { return a - 6; }, numbers,
     same},
    {"add(2, x, 3)", [](T x) { return add(2, std::move(x), 3); }, [](double a) { return 2 + 3 * a; }, numbers,
     same},
};

const Binary pairs[] = {
    {"pow", pow, std::pow, reals, same, 0.2},
    {"fmod", fmod, std::fmod, numbers, same, 0.3},
    {"div trunc", [](T x, T y) { return div(std::move(x), std::move(y), RoundingMode::trunc); },
     [](double a, double b) { return std::trunc(a / b); }, numbers, same, 0.3},
    {"floor_divide", floor_divide, [](double a, double b) { return std::floor(a / b); }, numbers, same, 0.3},
    {"remainder", [](T x, T y) { return remainder(std::move(x), -std::move(y)); },
     [](double a, double b) { return a + b * std::floor(a / -b); }, reals, same, 0.3},
    {"atan2", atan2, std::atan2, anything, real},
    {"logaddexp", logaddexp, [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); }, anything,
     real},
    {"add with alpha", [](T x, T y) { return add(std::move(x), std::move(y), -3); },
     [](double a, double b) { return a - 3 * b; }, numbers, same},
    {"lerp by a number", [](T x, T y) { return lerp(std::move(x), std::move(y), 0.7); },
     [](double a, double b) { return a + 0.7 * (b - a); }, reals, same},
};

TEST_P(Math, FunctionsOfOneTensor) {
  std::vector<Case> cases;
  for (const Unary& function : functions) cases.push_back(case_of(function, {3, 4, 8}));
  for (const Unary& function : with_numbers) cases.push_back(case_of(function, {5, 7}));
  check(cases);
}

TEST_P(Math, FunctionsOfTwoTensors) {
  std::vector<Case> cases;
  for (const Binary& function : pairs) cases.push_back(case_of(function, {3, 4, 8}, {4, 1}));
  check(cases);
}

TEST_P(Math, FunctionsOfThreeTensors) {
  const auto each = [](double (*function)(double, double, double)) {
    return [function](const Arrays& x) {
      Array result = Array::filled({3, 4, 5});
      for (const Index& at : Indices(result.shape)) result[at] = function(x[0][at], x[1][at], x[2][at]);
      return result;
    };
  };
  check({{"lerp",
          {{{3, 1, 5}}, {{4, 5}}, {{4, 1}, -0.5, 1.5}},
          [](Operands& x) { return lerp(x[0], x[1], x[2]); },
          each([](double a, double b, double c) { return a + c * (b - a); })},
         {"clamp",
          {{{3, 4, 5}}, {{4, 5}, -2, 1}, {{4, 1}, -1, 2}},
          [](Operands& x) { return clamp(x[0], x[1], x[2]); },
          each([](double a, double b, double c) { return std::min(std::max(a, b), c); }),
          numbers},
         {"masked_fill",
          {{{3, 1, 5}}, {{4, 5}, 0, 2, DType::boolean}, {{}}},
          [](Operands& x) { return masked_fill(x[0], x[1], x[2]); },
          each([](double a, double b, double c) { return b != 0 ? c : a; }),
          anything}});
}

TEST_P(Math, FunctionsAreAccurateOverTheWholeRange) { expect_accurate(functions); }

TEST_P(Math, SpecialValues) {
  expect_exact_for_special_values(std::span(pairs).first(3));
  const double eighth = std::atan(1.0);
  EXPECT_TRUE(
      holds_about(atan2(tensor({0.0, 0.0, -0.0, inf, -inf, 1.0, 1.0, nan, 0.0}),
                        tensor({0.0, -0.0, -1.0, inf, -inf, 0.0, -inf, 0.0, nan})),
                  {0, 4 * eighth, -4 * eighth, eighth, -3 * eighth, 2 * eighth, 4 * eighth, nan, nan}));
  EXPECT_TRUE(holds(log2(tensor({0.125, 1.0, 0x1p100})), {-3, 0, 100}));
  EXPECT_TRUE(holds(exp2(tensor({-3.0, 0.0, 100.0})), {0.125, 1, 0x1p100}));
  EXPECT_TRUE(holds_about(
      logaddexp(tensor({inf, -inf, inf, -inf, nan, 1e3}), tensor({inf, -inf, -inf, 1.0, 1.0, 1e3})),
      {inf, -inf, inf, 1, nan, 1e3 + std::log(2)}));
  EXPECT_TRUE(holds(clamp(tensor({nan, 0.0, 0.0, 5.0, 0.0}), tensor({3.0, nan, 1.0, nan, 3.0}),
                          tensor({2.0, 2.0, nan, 2.0, 2.0})),
                    {nan, nan, nan, nan, 2}));
  EXPECT_TRUE(holds(lerp(tensor({1e8, 0.1}), tensor({0.25, 3.0}), 1), {0.25, 3}));
  EXPECT_TRUE(holds_about(round(tensor({1.2345, -0.126}), 2), {1.23, -0.13}));
  EXPECT_TRUE(holds(round(tensor({1250.0, -1351.0}), -2), {1200, -1400}));
}

TEST_P(Math, RoundedDivisionsFollowPython) {
  for (const DType dtype : {DType::i8, DType::i64, DType::f32}) {
    const T a = tensor({7, -7, 7, -7, 6, -6, 0}, {.dtype = dtype});
    const T b = tensor({2, 2, -2, -2, -3, 3, -5}, {.dtype = dtype});
    EXPECT_TRUE(holds(div(a, b, RoundingMode::floor), {3, -4, -4, 3, -2, -2, 0})) << dtype;
    EXPECT_TRUE(holds(div(a, b, RoundingMode::trunc), {3, -3, -3, 3, -2, -2, 0})) << dtype;
    EXPECT_TRUE(holds(a % b, {1, 1, -1, -1, 0, 0, 0})) << dtype;
    EXPECT_TRUE(holds(fmod(a, b), {1, -1, 1, -1, 0, 0, 0})) << dtype;
  }
  // 0.1 is a little more than a tenth, although the rounded quotient is 10.
  EXPECT_TRUE(holds(floor_divide(tensor({1.0, 1.0, -1.0, 0.0, -1.0}), tensor({0.1, 0.0, 0.0, 0.0, inf})),
                    {9, inf, -inf, nan, -1}));
  EXPECT_TRUE(holds(remainder(tensor({1.0, -1.0, 1.0}), tensor({inf, inf, 0.0})), {1, inf, nan}));
}

TEST_P(Math, IntegerDivisionNeverTraps) {
  for (const DType dtype : {DType::i8, DType::i32, DType::i64}) {
    const double least = -std::ldexp(1, 8 * static_cast<int>(size_of(dtype)) - 1);
    const T a = tensor({5.0, -5.0, 0.0, least}, {.dtype = dtype});
    const T b = tensor({0, 0, 0, -1}, {.dtype = dtype});
    EXPECT_TRUE(holds(floor_divide(a, b), {0, 0, 0, least})) << dtype;
    EXPECT_TRUE(holds(div(a, b, RoundingMode::trunc), {0, 0, 0, least})) << dtype;
    EXPECT_TRUE(holds(remainder(a, b), {5, -5, 0, 0})) << dtype;
    EXPECT_TRUE(holds(fmod(a, b), {5, -5, 0, 0})) << dtype;
    EXPECT_TRUE(holds(floor_divide(a, 0), {0, 0, 0, 0})) << dtype;
  }
}

TEST_P(Math, ShiftsPowersAndComplementsOfIntegers) {
  for (const DType dtype : {DType::i8, DType::i32, DType::i64}) {
    const int bits = 8 * static_cast<int>(size_of(dtype));
    const T counts = tensor({0, 2, bits - 1, bits, -1}, {.dtype = dtype});
    EXPECT_TRUE(holds(-5 << counts, {-5, -20, -std::ldexp(1, bits - 1), 0, 0})) << dtype;
    EXPECT_TRUE(holds(-5 >> counts, {-5, -2, -1, -1, -1})) << dtype;
    EXPECT_TRUE(holds(5 >> counts, {5, 1, 0, 0, 0})) << dtype;
    EXPECT_TRUE(holds(pow(tensor({3, -2, 0, 2, 1, -1, -1, 2, 0}, {.dtype = dtype}),
                          tensor({4, 3, 0, bits, -3, -3, -2, -1, -1}, {.dtype = dtype})),
                      {81, -8, 1, 0, 1, -1, 1, 0, 0}))
        << dtype;
  }
  EXPECT_EQ(pow(tensor(3), 39).item<std::int64_t>(), 4052555153018976267);
  EXPECT_TRUE(holds(~tensor({0, 5}, {.dtype = DType::u8}), {255, 250}));
  EXPECT_TRUE(holds(~tensor({0, -5}), {-1, 4}));
  EXPECT_TRUE(holds(~tensor({true, false}), {0, 1}));
}

TEST_P(Math, NamedOperatorsAreTheOperators) {
  const T a = tensor({6, 1, 3});
  const T b = tensor({3, 2, 3});
  const std::pair<T, T> equal[] = {{neg(a), -a},
                                   {add(a, b), a + b},
                                   {sub(a, b), a - b},
                                   {mul(a, b), a * b},
                                   {div(a, b), a / b},
                                   {eq(a, b), a == b},
                                   {ne(a, b), a != b},
                                   {lt(a, b), a < b},
                                   {le(a, b), a <= b},
                                   {gt(a, b), a > b},
                                   {ge(a, b), a >= b},
                                   {bitwise_and(a, b), a & b},
                                   {bitwise_or(a, b), a | b},
                                   {bitwise_xor(a, b), a ^ b},
                                   {bitwise_not(a), ~a},
                                   {bitwise_left_shift(a, b), a << b},
                                   {bitwise_right_shift(a, 1), a >> 1}};
  for (const auto& [named, symbol] : equal) {
    EXPECT_EQ(named.dtype(), symbol.dtype());
    EXPECT_TRUE(holds(named, symbol.to_vector<double>()));
  }
}

TEST_P(Math, GradientsAtKinksAreThoseOfPyTorch) {
  EXPECT_EQ(slopes([](T x) { return clamp(std::move(x), 0, 1); }, {-1, 0, 1, 2, nan}),
            (Values{0, 1, 1, 0, 0}));
  EXPECT_EQ(slopes([](T x) { return pow(std::move(x), 0); }, {0, 2, nan}), (Values{0, 0, 0}));
  EXPECT_EQ(slopes([](T x) { return pow(std::move(x), 1); }, {0, -2}), (Values{1, 1}));
  EXPECT_EQ(slopes([](T x) { return pow(0.0, std::move(x)); }, {0, 2, -1}), (Values{0, 0, -inf}));
  EXPECT_EQ(slopes([](T x) { return atan2(std::move(x), zeros({1})); }, {0}), (Values{0}));
  const T far = tensor({-1e15F, 0.F, 1e15F}).require_grad();
  EXPECT_TRUE(holds(sum(gelu(far, Approximate::tanh)).backward()[far], {0, 0.5, 1}));
  EXPECT_EQ(slopes([](T x) { return copysign(abs(std::move(x)) - 1, -1); }, {0.5, 1, 3}), (Values{1, 0, -1}));
  EXPECT_TRUE(holds(copysign(tensor({-2.F}), tensor({0.0, -0.0, nan, -nan}).to(DType::f32)), {2, -2, 2, 2}));

  const T low = tensor({1.0, 2.0, 2.0}).require_grad();
  const T high = tensor({2.0, 3.0, 0.0}).require_grad();
  const Gradients of_bounds = sum(clamp(ones({3}), low, high)).backward();
  EXPECT_TRUE(holds(of_bounds[low], {0, 1, 0}));
  EXPECT_TRUE(holds(of_bounds[high], {0, 0, 1}));
}

TEST_P(Math, MaskedFillKeepsTheDtype) {
  const T mask = tensor({true, false});
  const T filled = masked_fill(tensor({1, 2}), mask, -7.9);
  EXPECT_EQ(filled.dtype(), DType::i64);
  EXPECT_TRUE(holds(filled, {-7, 2}));
  EXPECT_EQ(masked_fill(mask, mask, 0).dtype(), DType::boolean);
}

TEST_P(Math, BadArgumentsAreRefused) {
  const T integers = tensor({1, 2}, {.dtype = DType::u8});
  const T mask = tensor({true, false});
  EXPECT_ERROR("pow: an integer tensor takes no negative integer power, got -1", pow(integers, -1));
  EXPECT_ERROR("add: u8 operands need an integer alpha, got 0.5", add(integers, integers, 0.5));
  EXPECT_ERROR("clamp: expected a min or a max", clamp(integers, {}, {}));
  EXPECT_ERROR("clamp: 300 does not fit in u8", clamp(integers, 0, 300));
  EXPECT_ERROR("shift_left: not defined for f32 tensors", ones({2}) << 1);
  EXPECT_ERROR("remainder: not defined for bool tensors", mask % mask);
  EXPECT_ERROR("bitwise_not: not defined for f32 tensors", ~ones({2}));
  EXPECT_ERROR("round: decimals need a floating dtype, got u8", round(integers, 1));
  EXPECT_ERROR("masked_fill: expected a bool mask, got u8", masked_fill(integers, integers, 0));
  EXPECT_ERROR("masked_fill: expected a value without axes, got [2]", masked_fill(integers, mask, integers));
  EXPECT_ERROR("masked_fill: shapes do not broadcast: [3] and [2]", masked_fill(ones({3}), mask, 0));
  EXPECT_ERROR("masked_fill: -1 does not fit in u8", masked_fill(integers, mask, -1));
}

}  // namespace
}  // namespace kiln::test
