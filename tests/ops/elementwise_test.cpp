#include <algorithm>
#include <cmath>

#include "ops/scalar_functions.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Elementwise);

using T = Tensor<>;

double truth(bool holds) { return holds ? 1 : 0; }
double larger(double a, double b) { return std::isnan(a) || std::isnan(b) ? nan : std::max(a, b); }
double smaller(double a, double b) { return -larger(-a, -b); }
std::int64_t bits(double a) { return static_cast<std::int64_t>(a); }

using enum Takes;
using enum Gives;

const Unary functions[] = {
    {"neg", [](T x) { return -std::move(x); }, [](double a) { return -a; }, numbers, same},
    {"square", square, [](double a) { return a * a; }, anything, same},
    {"abs", abs, std::fabs, numbers, same},
    {"sign", sign, [](double a) { return truth(a > 0) - truth(a < 0); }, anything, same},
    {"relu", relu, [](double a) { return larger(a, 0); }, numbers, same},
    {"floor", floor, std::floor, numbers, same},
    {"ceil", ceil, std::ceil, numbers, same},
    {"round", round, std::nearbyint, numbers, same},
    {"sqrt", sqrt, std::sqrt, anything, real, 0.1},
    {"rsqrt", rsqrt, [](double a) { return 1 / std::sqrt(a); }, anything, real, 0.1},
    {"exp", exp, std::exp, anything, real},
    {"expm1", expm1, std::expm1, anything, real},
    {"log", log, std::log, anything, real, 0.1},
    {"sin", sin, std::sin, anything, real},
    {"cos", cos, std::cos, anything, real},
    {"tanh", tanh, std::tanh, anything, real},
    {"sigmoid", sigmoid, [](double a) { return 1 / (1 + std::exp(-a)); }, anything, real},
    {"isnan", isnan, [](double a) { return truth(std::isnan(a)); }, anything, boolean},
    {"isinf", isinf, [](double a) { return truth(std::isinf(a)); }, anything, boolean},
    {"isfinite", isfinite, [](double a) { return truth(std::isfinite(a)); }, anything, boolean},
    {"logical_not", logical_not, [](double a) { return truth(a == 0); }, anything, boolean},
};

const Unary with_numbers[] = {
    {"x + 3", [](T x) { return std::move(x) + 3; }, [](double a) { return a + 3; }, numbers, same},
    {"3 - x", [](T x) { return 3 - std::move(x); }, [](double a) { return 3 - a; }, numbers, same},
    {"x * 0.3", [](T x) { return std::move(x) * 0.3; }, [](double a) { return a * 0.3; }, anything, real},
    {"x / 3", [](T x) { return std::move(x) / 3; }, [](double a) { return a / 3; }, anything, real},
    {"3 / x", [](T x) { return 3 / std::move(x); }, [](double a) { return 3 / a; }, anything, real, 0.3},
    {"maximum(1, x)", [](T x) { return maximum(1, std::move(x)); }, [](double a) { return larger(1, a); },
     numbers, same},
    {"minimum(x, 1)", [](T x) { return minimum(std::move(x), 1); }, [](double a) { return smaller(a, 1); },
     numbers, same},
    {"0.5 < x", [](T x) { return 0.5 < std::move(x); }, [](double a) { return truth(0.5 < a); }, anything,
     boolean},
    {"x *= 2", [](T x) { return x *= 2; }, [](double a) { return a * 2; }, numbers, same},
    {"where(x > 0, x, 3)",
     [](T x) {
       const T positive = x > 0;
       return where(positive, std::move(x), 3);
     },
     [](double a) { return a > 0 ? a : 3; }, numbers, same},
};

const Binary operators[] = {
    {"add", operator+, [](double a, double b) { return a + b; }, anything, same},
    {"sub", operator-, [](double a, double b) { return a - b; }, numbers, same},
    {"mul", operator*, [](double a, double b) { return a * b; }, anything, same},
    {"div", operator/, [](double a, double b) { return a / b; }, anything, real, 0.3},
    {"maximum", maximum, larger, anything, same},
    {"minimum", minimum, smaller, anything, same},
    {"eq", operator==, [](double a, double b) { return truth(a == b); }, anything, boolean},
    {"ne", operator!=, [](double a, double b) { return truth(a != b); }, anything, boolean},
    {"lt", operator<, [](double a, double b) { return truth(a < b); }, anything, boolean},
    {"le", operator<=, [](double a, double b) { return truth(a <= b); }, anything, boolean},
    {"gt", operator>, [](double a, double b) { return truth(a > b); }, anything, boolean},
    {"ge", operator>=, [](double a, double b) { return truth(a >= b); }, anything, boolean},
    {"and", operator&, [](double a, double b) { return static_cast<double>(bits(a) & bits(b)); },
     integers_and_bools, same},
    {"or", operator|, [](double a, double b) { return static_cast<double>(bits(a) | bits(b)); },
     integers_and_bools, same},
    {"xor", operator^, [](double a, double b) { return static_cast<double>(bits(a) ^ bits(b)); },
     integers_and_bools, same},
    {"logical_and", logical_and, [](double a, double b) { return truth(a != 0 && b != 0); }, anything,
     boolean},
    {"logical_or", logical_or, [](double a, double b) { return truth(a != 0 || b != 0); }, anything, boolean},
    {"logical_xor", logical_xor, [](double a, double b) { return truth((a != 0) != (b != 0)); }, anything,
     boolean},
};

TEST_P(Elementwise, FunctionsOfOneTensor) {
  std::vector<Case> cases;
  for (const Unary& function : functions) cases.push_back(case_of(function, {3, 4, 8}));
  for (const Unary& function : with_numbers) cases.push_back(case_of(function, {5, 7}));
  check(cases);
}

TEST_P(Elementwise, FunctionsOfTwoTensors) {
  std::vector<Case> cases;
  for (const Binary& function : operators) cases.push_back(case_of(function, {3, 4, 8}, {3, 4, 8}));
  check(cases);
}

TEST_P(Elementwise, ScalarsEmptyTensorsAndLongOnes) {
  std::vector<Case> cases;
  for (const Shape& shape : {Shape{}, Shape{0}, Shape{2, 0, 3}, Shape{1}, Shape{1031}, Shape{67, 300},
                             Shape{2, 1, 2, 3, 1, 2, 2, 2}}) {
    cases.push_back(case_of(functions[10], shape));
    cases.push_back(case_of(operators[2], shape, shape));
  }
  check(cases, Effort::sample);
}

TEST_P(Elementwise, RandomBroadcasts) {
  Rng rng(1);
  const auto thinned = [&](const Shape& full) {
    Shape shape;
    for (int axis = rng.coin() ? 0 : rng.axis(full.rank() + 1); axis < full.rank(); ++axis) {
      shape.push_back(rng.integer(0, 2) == 0 ? 1 : full[axis]);
    }
    return shape;
  };
  std::vector<Case> cases;
  for (int i = 0; i < (compiles_kernels() ? 12 : 120); ++i) {
    const Shape full = rng.shape(1 + rng.axis(5), i % 10 == 9 ? 0 : 1, 4);
    const Shape left = thinned(full);
    cases.push_back(case_of(operators[i % 6], left, thinned(full)));
  }
  check(cases, Effort::sample);
}

TEST_P(Elementwise, WhereBroadcastsAllThree) {
  const auto reference = [](const Arrays& x) {
    Array result = Array::filled({3, 4, 5});
    for (const Index& at : Indices(result.shape)) result[at] = x[0][at] != 0 ? x[1][at] : x[2][at];
    return result;
  };
  check({{"where",
          {{{4, 5}, 0, 2, DType::boolean}, {{3, 1, 5}}, {{4, 1}}},
          [](Operands& x) { return where(x[0], x[1], x[2]); },
          reference,
          anything}});
}

TEST_P(Elementwise, FunctionsAreAccurateOverTheWholeRange) { expect_accurate(functions); }

TEST_P(Elementwise, EveryPairOfSpecialValues) { expect_exact_for_special_values(operators); }

TEST_P(Elementwise, GradientsAtKinksAreThoseOfPyTorch) {
  using Values = std::vector<double>;
  EXPECT_EQ(slopes(relu, {-1, 0, 1, nan}), (Values{0, 0, 1, 1}));
  EXPECT_EQ(slopes(abs, {-1, 0, 1, nan}), (Values{-1, 0, 1, 0}));
  EXPECT_EQ(slopes(round, {-1, 0, 0.5, inf}), (Values{0, 0, 0, 0}));
  EXPECT_EQ(slopes(sqrt, {0, 1, 4, inf}), (Values{inf, 0.5, 0.25, 0}));
  EXPECT_EQ(slopes(sigmoid, {-inf, -200, 0, inf}), (Values{0, 0, 0.25, 0}));
  EXPECT_EQ(slopes(tanh, {-inf, 200, 0, inf}), (Values{0, 0, 1, 0}));

  const T a = tensor({1.0, 2.0, 3.0, nan}).require_grad();
  const T b = tensor({2.0, 2.0, 2.0, 2.0}).require_grad();
  const Gradients of_maximum = sum(maximum(a, b)).backward();
  EXPECT_TRUE(holds(of_maximum[a], {0, 0.5, 1, 1}));
  EXPECT_TRUE(holds(of_maximum[b], {1, 0.5, 0, 1}));
  const Gradients of_minimum = sum(minimum(a, b)).backward();
  EXPECT_TRUE(holds(of_minimum[a], {1, 0.5, 0, 1}));
  EXPECT_TRUE(holds(of_minimum[b], {0, 0.5, 1, 1}));
}

TEST_P(Elementwise, WhereGivesTheOtherBranchZeroEvenForAnInfiniteGradient) {
  const T x = tensor({1.0, 2.0}).require_grad();
  EXPECT_TRUE(holds(where(x > 1, x, 0).backward(tensor({inf, 3.0}))[x], {0, 3}));
}

TEST_P(Elementwise, CastsBetweenAllDtypes) {
  const Array values{{12}, {0, 1, -1, 0.4, -2.7, 3.5, 127, 128, 255.9, 257, -129, 40000.3}};
  for (const DType from : all_dtypes) {
    const Array held = rounded(values, from);
    const T x = to_tensor(values, from);
    ASSERT_TRUE(holds(x, held.values)) << from;
    for (const DType to : all_dtypes) {
      if (compiles_kernels() && from != DType::f32 && to != DType::i64) continue;
      EXPECT_EQ(x.to(to).dtype(), to);
      EXPECT_TRUE(holds(x.to(to), rounded(held, to).values)) << from << " to " << to;
    }
  }
}

TEST_P(Elementwise, RealsSaturateInWideIntegers) {
  const T x = tensor({nan, inf, -inf, 3e9, -3e9, 1e19});
  EXPECT_TRUE(holds(x.to(DType::i32), {0, 0x1p31 - 1, -0x1p31, 0x1p31 - 1, -0x1p31, 0x1p31 - 1}));
  EXPECT_TRUE(holds(x.to(DType::i64), {0, 0x1p63, -0x1p63, 3e9, -3e9, 0x1p63}));
  EXPECT_TRUE(holds(x.to(DType::boolean), {1, 1, 1, 1, 1, 1}));
}

TEST_P(Elementwise, HalfTypesRoundToNearestEven) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    // Every half, the midpoint to the next one, and the floats on either side of that.
    const int digits = dtype == DType::f16 ? 11 : 8;
    const int least = dtype == DType::f16 ? -14 : -126;
    const int most = dtype == DType::f16 ? 15 : 127;
    std::vector<float> values;
    for (int exponent = least; exponent <= most; ++exponent) {
      for (int steps = exponent == least ? 0 : 1 << digits; steps < 2 << digits; ++steps) {
        const float value = std::ldexp(static_cast<float>(steps), exponent - digits);
        values.insert(values.end(),
                      {value, -value, std::nextafter(value, 0.F), std::nextafter(value, 2 * value)});
      }
    }
    const Array want = rounded({{values.size()}, {values.begin(), values.end()}}, dtype);
    EXPECT_TRUE(holds(tensor(values).to(dtype).to(DType::f32), want.values)) << "on the device, in " << dtype;
    EXPECT_TRUE(holds(tensor(values, want.shape, {.dtype = dtype}), want.values))
        << "on the host, in " << dtype;
    EXPECT_TRUE(holds(tensor({nan, inf, -inf, 3.4e38}).to(dtype), {nan, inf, -inf, inf}));
  }
}

TEST_P(Elementwise, IntegersKeepAllTheirBits) {
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  const T x = tensor({large, -large});
  EXPECT_EQ((x + 2).to_vector<std::int64_t>(), (std::vector{large + 2, 2 - large}));
  EXPECT_TRUE(holds(x == large - 1, {0, 0}));
  EXPECT_EQ(sum(abs(x)).item<std::int64_t>(), 2 * large);
  EXPECT_TRUE(holds(tensor({1, 5}, {.dtype = DType::i32}) == (std::int64_t{1} << 32) + 5, {0, 0}));
}

TEST_P(Elementwise, AComparisonSeesANumberAsTheTensorHoldsIt) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    EXPECT_TRUE(holds(tensor({0.1, 0.2}, {.dtype = dtype}) == 0.1, {1, 0})) << dtype;
  }
}

}  // namespace
}  // namespace kiln::test
