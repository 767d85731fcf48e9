#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <random>
#include <vector>

#include "cpu/isa.hpp"
#include "kiln/core/error.hpp"

namespace kiln::detail::cpu {
namespace {

using ir::Fn;
using Limits = std::numeric_limits<float>;

class Loops : public testing::TestWithParam<Isa> {
 protected:
  static const FunctionLoops& loops(Fn fn) { return GetParam().kernels()->function(fn); }

  template <class T>
  static std::vector<T> map(Fn fn, const std::vector<T>& a, const std::vector<T>& b = {},
                            const std::vector<T>& c = {}) {
    std::vector<T> result(a.size());
    loops(fn).map[dtype_of<T>](std::ssize(a), result.data(), a.data(), b.data(), c.data());
    return result;
  }
};

INSTANTIATE_TEST_SUITE_P(Cpu, Loops, testing::ValuesIn(usable_isas()),
                         [](const auto& isa) { return std::string(isa.param.name); });

struct MathCase {
  Fn fn;
  double (*reference)(double);
};

constexpr MathCase math_cases[] = {
    {Fn::exp, std::exp},     {Fn::expm1, std::expm1}, {Fn::log, std::log},   {Fn::tanh, std::tanh},
    {Fn::sin, std::sin},     {Fn::cos, std::cos},     {Fn::sqrt, std::sqrt}, {Fn::round, std::rint},
    {Fn::floor, std::floor}, {Fn::ceil, std::ceil},
};

/// Special values, the hard cases of range reduction, and a sample of all floats.
std::vector<float> arguments() {
  std::vector<float> values = {0.F,
                               1.F,
                               0.5F,
                               2.5F,
                               88.72283F,
                               88.72284F,
                               103.9F,
                               104.F,
                               Limits::denorm_min(),
                               Limits::min(),
                               Limits::max(),
                               Limits::infinity(),
                               Limits::quiet_NaN()};
  for (int quarters = 1; quarters < 100000; quarters += 7)
    values.push_back(static_cast<float>(quarters * std::numbers::pi / 2));
  for (std::uint32_t bits = 0; bits < 0x7F800000U; bits += 50021)
    values.push_back(std::bit_cast<float>(bits));
  for (const float value : std::vector(values)) values.push_back(-value);
  return values;
}

/// Within three units in the last place, and with the same zeros' signs, infinities and NaNs.
bool agrees(float actual, float expected) {
  if (std::isnan(actual) || std::isnan(expected)) return std::isnan(actual) && std::isnan(expected);
  if (std::isinf(actual) || std::isinf(expected)) return actual == expected;
  return std::abs(std::int64_t{std::bit_cast<std::uint32_t>(actual)} -
                  std::bit_cast<std::uint32_t>(expected)) <= 3;
}

TEST_P(Loops, MathAgreesWithTheCLibraryWhereverAValueLies) {
  const std::vector<float> all = arguments();
  constexpr std::ptrdiff_t tile = 203;
  for (const auto& [fn, reference] : math_cases) {
    for (auto first = all.begin(); first < all.end(); first += std::min(tile, all.end() - first)) {
      const std::vector<float> x(first, first + std::min(tile, all.end() - first));
      const std::vector<float> y = map(fn, x);
      for (std::size_t i = 0; i < x.size(); ++i) {
        ASSERT_TRUE(agrees(y[i], static_cast<float>(reference(x[i]))))
            << info(fn).name << " of " << x[i] << " is " << y[i];
        if (std::isnan(y[i])) continue;
        ASSERT_EQ(map(fn, std::vector{x[i]})[0], y[i]) << info(fn).name << " of " << x[i] << " alone";
      }
    }
  }
}

/// Operands of every size, with the special values and with multiples of each other.
template <class T>
std::vector<T> mixed_operands(unsigned seed, double largest) {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  const T special[] = {0,      -T{0},     1,  -1,       2,         -3,
                       T{0.5}, T{1} / 10, 10, infinity, -infinity, std::numeric_limits<T>::quiet_NaN()};
  std::mt19937 generator(seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::vector<T> values(20000);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double any = uniform(generator) * std::pow(largest, uniform(generator));
    values[i] = i < 2000 ? special[generator() % std::size(special)]
                         : static_cast<T>(i % 2 == 0 ? any : std::round(any) + 1);
  }
  return values;
}

template <class T>
void expect_ulps(const Kernels& kernels, Fn fn, double most, double largest,
                 long double (*reference)(long double, long double)) {
  const std::vector<T> a = mixed_operands<T>(1, largest);
  const std::vector<T> b = mixed_operands<T>(2, 30);
  std::vector<T> got(a.size());
  constexpr std::size_t tile = 40;
  for (std::size_t i = 0; i < a.size(); i += tile)
    kernels.function(fn).map[dtype_of<T>](tile, &got[i], &a[i], &b[i], nullptr);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const auto want = static_cast<T>(reference(a[i], b[i]));
    const T ulp = std::nextafter(std::abs(want), std::numeric_limits<T>::infinity()) - std::abs(want);
    const bool is_same =
        std::isnan(want) ? std::isnan(got[i]) : got[i] == want && std::signbit(got[i]) == std::signbit(want);
    ASSERT_TRUE(is_same || (want != 0 && std::abs(got[i] - want) <= most * ulp) ||
                (most > 0 && want == 0 && got[i] == ulp))
        << info(fn).name << " of " << a[i] << " and " << b[i] << " is " << got[i] << " in " << dtype_of<T>;
  }
}

TEST_P(Loops, VectorFormsHoldForUsualAndUnusualOperands) {
  using Real = long double;
  const auto expect = [](Fn fn, double most, double largest, Real (*reference)(Real, Real)) {
    expect_ulps<float>(*GetParam().kernels(), fn, most, largest, reference);
    expect_ulps<double>(*GetParam().kernels(), fn, most, largest, reference);
  };
  for (const double largest : {30.0, 1e9}) {
    expect(Fn::sin, 3, largest, [](Real a, Real) { return std::sin(a); });
    expect(Fn::cos, 3, largest, [](Real a, Real) { return std::cos(a); });
    expect(Fn::tan, 5, largest, [](Real a, Real) { return std::tan(a); });
    expect(Fn::erf, 3, largest, [](Real a, Real) { return std::erf(a); });
    expect(Fn::erfc, 6, largest, [](Real a, Real) { return std::erfc(a); });
    expect(Fn::log10, 2, largest, [](Real a, Real) { return std::log10(a); });
    expect(Fn::pow, 1, largest, [](Real a, Real b) { return std::pow(a, b); });
    expect(Fn::fmod, 0, largest, [](Real a, Real b) { return std::fmod(a, b); });
  }
  for (int power = -37; power <= 38; ++power) {
    const auto ten_to = static_cast<float>(std::pow(10.0, power));
    EXPECT_EQ(map(Fn::log10, std::vector{ten_to})[0], static_cast<float>(power));
  }
  EXPECT_EQ(map(Fn::log10, std::vector{1e-3, 1.0, 1e3, 1e15}), (std::vector{-3.0, 0.0, 3.0, 15.0}));
  EXPECT_EQ(map(Fn::pow, std::vector{3.F, -2.F, 10.F}, {2.F, 3.F, 7.F}), (std::vector{9.F, -8.F, 1e7F}));
  for (int base = -99; base < 100; ++base) {
    std::vector<double> exponents{0};
    std::vector<double> powers{1};
    while (std::abs(powers.back() * base) < 0x1p53 && exponents.size() < 60) {
      exponents.push_back(exponents.back() + 1);
      powers.push_back(powers.back() * base);
    }
    EXPECT_EQ(map(Fn::pow, std::vector<double>(powers.size(), base), exponents), powers) << base;
  }
}

TEST_P(Loops, IntegersDivideAlikeBelowAndAbove32Bits) {
  for (const int bits : {5, 29, 30, 31, 32, 53, 62}) {
    const std::int64_t large = (std::int64_t{1} << bits) - 1;
    const std::vector<std::int64_t> a{large, -large, large, -large - 1, large - 1};
    const std::vector<std::int64_t> b{3, 7, -large, -1, large};
    const std::vector<std::int64_t> got = map(Fn::trunc_divide, a, b);
    for (std::size_t i = 0; i < a.size(); ++i) EXPECT_EQ(got[i], a[i] / b[i]) << a[i] << " / " << b[i];
  }
  EXPECT_EQ(map<std::int64_t>(Fn::pow, {3, -2, 7}, {15, 3, 0}), (std::vector<std::int64_t>{14348907, -8, 1}));
  EXPECT_EQ(map<std::int64_t>(Fn::pow, {3, -1}, {16, -3}), (std::vector<std::int64_t>{43046721, -1}));
}

TEST_P(Loops, PhiloxGivesARunOfWordsAsItGivesEachAlone) {
  for (const std::int64_t step : {1, 2, 3}) {
    const std::vector<std::int64_t> keys(333, 0x299f31d0a4093822);
    std::vector<std::int64_t> counters;
    std::vector<std::int64_t> words;
    for (std::int64_t position = 3; words.size() < keys.size(); position += step) {
      counters.push_back(0xFFFFFFF0 + position / 4);
      words.push_back(position % 4);
    }
    const std::vector<std::int64_t> run = map(Fn::philox, keys, counters, words);
    for (std::size_t i = 0; i < keys.size(); ++i)
      ASSERT_EQ(run[i], map<std::int64_t>(Fn::philox, {keys[i]}, {counters[i]}, {words[i]})[0])
          << step << ", " << i;
  }
}

TEST_P(Loops, GeluIsRightToARoundingOfItsOperand) {
  std::vector<float> x = arguments();
  for (int i = -7000; i <= 7000; ++i) x.push_back(static_cast<float>(i) / 1000);
  const std::vector<float> y = map(Fn::gelu, x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double want = 0.5 * x[i] * std::erfc(-x[i] / std::numbers::sqrt2);
    if (std::isnan(want) || std::abs(x[i]) > 6) {
      ASSERT_TRUE(std::isnan(want) ? std::isnan(y[i]) : y[i] == std::max(x[i], 0.F)) << x[i];
    } else {
      ASSERT_NEAR(y[i], want, 1.5e-7 * std::abs(x[i]) + Limits::denorm_min()) << x[i];
    }
  }
}

TEST_P(Loops, SigmoidSaturates) {
  const std::vector<float> x = {-Limits::infinity(), -200.F, 0.F, 200.F, Limits::infinity()};
  EXPECT_EQ(map(Fn::sigmoid, x), (std::vector{0.F, 0.F, 0.5F, 1.F, 1.F}));
}

TEST_P(Loops, PhiloxGivesThePublishedBlockForZeros) {
  const std::vector<std::int64_t> zeros(4);
  EXPECT_EQ(map<std::int64_t>(Fn::philox, zeros, zeros, {0, 1, 2, 3}),
            (std::vector<std::int64_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
}

TEST_P(Loops, PhiloxUsesBothHalvesOfKeyAndCounter) {
  // From PyTorch's Philox engine.
  const std::vector<std::int64_t> keys(4, 0x299f31d0a4093822);
  const std::vector<std::int64_t> counters(4, 0x05a308d3243f6a88);
  EXPECT_EQ(map<std::int64_t>(Fn::philox, keys, counters, {0, 1, 2, 3}),
            (std::vector<std::int64_t>{0xf2077581, 0x02341e04, 0xc1b24efb, 0x193225e0}));
}

TEST_P(Loops, PhiloxDoesNotDependOnNeighbouringLanes) {
  std::vector<std::int64_t> keys;
  std::vector<std::int64_t> counters;
  std::vector<std::int64_t> words;
  for (std::int64_t i = 1; i < 700; ++i) {
    keys.push_back(-(i / 101));
    counters.push_back((i < 400 ? i / 4 : i) << 28);
    words.push_back(i % 4);
  }
  const std::vector<std::int64_t> together = map(Fn::philox, keys, counters, words);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    ASSERT_EQ(map<std::int64_t>(Fn::philox, {keys[i]}, {counters[i]}, {words[i]})[0], together[i]) << i;
  }
}

TEST_P(Loops, IndexDivisionIsExactAndNeverTraps) {
  const auto check = []<class T>(T most) {
    const std::vector<T> quotients =
        map<T>(Fn::index_div, {most, most - 1, most, 7, 7, -most - 1}, {1, most, 3, 2, 0, -1});
    EXPECT_EQ(std::vector(quotients.begin(), quotients.begin() + 4), (std::vector<T>{most, 0, most / 3, 3}));
  };
  check(std::numeric_limits<std::int32_t>::max());
  check(std::numeric_limits<std::int64_t>::max());
}

TEST_P(Loops, FoldsCountEachLaneOnce) {
  const Kernels& kernels = *GetParam().kernels();
  for (const std::int64_t outer : {5, 83}) {
    for (std::int64_t inner = 1; inner <= 100; ++inner) {
      std::vector<double> tile(outer * inner);
      std::iota(tile.begin(), tile.end(), 0.0);
      const std::vector<double> factors(tile.rbegin(), tile.rend());
      for (const bool is_dot : {false, true}) {
        std::vector<double> rows(outer, 1.0);
        std::vector<double> columns(inner, 1.0);
        (is_dot ? kernels.dot_inner : loops(Fn::add).fold_inner)[DType::f64](rows.data(), tile.data(),
                                                                             factors.data(), outer, inner);
        (is_dot ? kernels.dot_outer : loops(Fn::add).fold_outer)[DType::f64](columns.data(), tile.data(),
                                                                             factors.data(), outer, inner);
        for (std::int64_t i = 0; i < outer * inner; ++i) {
          rows[i / inner] -= is_dot ? tile[i] * factors[i] : tile[i];
          columns[i % inner] -= is_dot ? tile[i] * factors[i] : tile[i];
        }
        EXPECT_EQ(rows, std::vector(outer, 1.0));
        EXPECT_EQ(columns, std::vector(inner, 1.0));
      }
    }
  }
}

TEST_P(Loops, AFormWithScalarsAgreesWithThePlainLoop) {
  const std::vector<double> operands[] = {mixed_operands<double>(1, 30), mixed_operands<double>(2, 30),
                                          mixed_operands<double>(3, 30)};
  constexpr std::int64_t lanes = 37;
  for (const Fn fn : {Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::maximum, Fn::minimum, Fn::clamp}) {
    const MapForms& forms = *loops(fn).forms[DType::f64];
    for (std::size_t form = 1; form < forms.size(); ++form) {
      for (std::size_t first = 0; forms[form] != nullptr && first < 500; ++first) {
        std::vector<double> tiles[3];
        for (std::size_t i = 0; i < 3; ++i) {
          for (std::size_t lane = 0; lane < lanes; ++lane)
            tiles[i].push_back(operands[i][(form >> i & 1U) != 0 ? first : first + lane]);
        }
        std::vector<double> got(lanes);
        forms[form](lanes, got.data(), &operands[0][first], &operands[1][first], &operands[2][first]);
        const auto is_same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
        ASSERT_TRUE(std::ranges::equal(got, map(fn, tiles[0], tiles[1], tiles[2]), is_same))
            << info(fn).name << form;
      }
    }
  }
}

TEST_P(Loops, ExtremaKeepANanFromAnyLane) {
  for (const Fn fn : {Fn::maximum, Fn::minimum}) {
    for (const std::int64_t lanes : {9, 77}) {
      for (std::int64_t position = 0; position < lanes; ++position) {
        std::vector<float> tile(lanes, 1.F);
        tile[position] = Limits::quiet_NaN();
        float along = 0;
        float across = 0;
        loops(fn).fold_inner[DType::f32](&along, tile.data(), nullptr, 1, lanes);
        loops(fn).fold_outer[DType::f32](&across, tile.data(), nullptr, lanes, 1);
        EXPECT_TRUE(std::isnan(along) && std::isnan(across)) << position << " of " << lanes;
      }
    }
  }
}

TEST(Isa, AnUnknownCapIsAnErrorThatListsTheKnownOnes) {
  try {
    usable_isas("sse9");
    FAIL() << "no error";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(),
                 "KILN_CPU_ISA: expected baseline, avx2, avx512, avx512_bf16 or amx, got 'sse9'");
  }
}

TEST(Isa, ACapLeavesOutWhatIsWider) {
  for (const Isa& isa : usable_isas()) EXPECT_EQ(usable_isas(isa.name).back().name, isa.name);
}

}  // namespace
}  // namespace kiln::detail::cpu
