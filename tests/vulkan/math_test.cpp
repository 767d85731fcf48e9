#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "fixtures.hpp"
#include "support/array.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

using ops::Fn;
using MathOnVulkan = NeedsVulkan;

constexpr double infinity = std::numeric_limits<double>::infinity();

std::vector<double> special_values() {
  std::vector<double> values{std::nan("")};
  for (const double magnitude : {0.0, 1e-30, 1e-8, 0.5, 1.0, 1.5, 2.0, 3.0, 10.0, 20.0, 88.5, 89.0, 104.0,
                                 710.0, 1e10, 3e38, infinity}) {
    values.insert(values.end(), {magnitude, -magnitude});
  }
  return values;
}

/// Of all sizes, and thickest where formulas change or cancel.
double any_value(Rng& rng, DType dtype) {
  const double sign = rng.coin() ? 1 : -1;
  switch (rng.integer(0, 5)) {
    case 0: return sign * std::pow(10, rng.real(-1, 1) * (dtype == DType::f32 ? 37 : 300));
    case 1: return sign * std::pow(10, rng.real(-4, 7));
    case 2: return sign + std::pow(10, rng.real(-7, 0)) * rng.real(-1, 1);
    case 3: return static_cast<double>(rng.integer(-40, 40)) * (rng.coin() ? 1 : std::numbers::pi / 2);
    case 4: return rng.real(-100, 100);
    default: return rng.real(-3, 3);
  }
}

std::vector<double> apply(Fn fn, const std::vector<Array>& operands, DType dtype, const Device& device) {
  const DeviceGuard guard(device);
  const auto operand = [&](std::size_t i) { return detail::erase(to_tensor(operands[i], dtype)); };
  return detail::typed<Default>(operands.size() == 1 ? detail::map(fn, operand(0))
                                                     : detail::map(fn, operand(0), operand(1)))
      .to_vector<double>();
}

std::vector<Array> operands_for(int count, DType dtype) {
  Rng rng(7);
  std::vector<double> first;
  std::vector<double> second;
  for (const double a : special_values()) {
    for (const double b : special_values()) {
      first.push_back(a);
      second.push_back(b);
    }
  }
  while (first.size() < 8192) {
    first.push_back(any_value(rng, dtype));
    second.push_back(any_value(rng, dtype));
  }
  std::vector<Array> operands{rounded({{first.size()}, first}, dtype),
                              rounded({{second.size()}, second}, dtype)};
  operands.resize(count);
  return operands;
}

/// The CPU computes f64 with the C library.
void expect_results_of_c(Fn fn, DType dtype) {
  const bool is_f32 = dtype == DType::f32;
  const double epsilon =
      is_f32 ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
  // A device may flush subnormal numbers to zero.
  const double tiny = is_f32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();

  const std::vector<Array> operands = operands_for(detail::ir::info(fn).operands, dtype);
  const std::vector<double> got = apply(fn, operands, dtype, default_device());
  const std::vector<double> exact = apply(fn, operands, DType::f64, Device("cpu"));
  int wrong = 0;
  for (std::size_t i = 0; i < got.size() && wrong < 5; ++i) {
    const double want = rounded(exact[i], dtype);
    const bool is_same =
        std::isnan(want) ? std::isnan(got[i]) : got[i] == want && std::signbit(got[i]) == std::signbit(want);
    const bool is_near = want != 0 && std::isfinite(want) &&
                         std::abs(got[i] - want) <= 4 * epsilon * std::abs(want) + 2 * tiny;
    if (is_same || is_near) continue;
    ++wrong;
    ADD_FAILURE() << detail::ir::info(fn).name << " in " << dtype << " of "
                  << testing::PrintToString(std::pair(operands[0].values[i], operands.back().values[i]))
                  << " is " << testing::PrintToString(got[i]) << ", not " << testing::PrintToString(want);
  }
}

TEST_F(MathOnVulkan, EveryFunctionGivesTheResultsOfC) {
  for (int row = 0; row < detail::ir::function_count; ++row) {
    const auto fn = static_cast<Fn>(row);
    // The other rows are made of these, and the suite checks them on every device.
    const std::string_view formula = detail::ir::info(fn).real_formula;
    const bool is_one_call = formula.find('(') == formula.rfind('(') && formula.ends_with(')') &&
                             formula.find_first_of("T<>=") == std::string_view::npos;
    if ((!is_one_call && fn != Fn::div) || fn == Fn::trunc_divide || fn == Fn::fma) continue;
    expect_results_of_c(fn, DType::f32);
    expect_results_of_c(fn, DType::f64);
  }
}

void expect_exact_quotients_and_roots() {
  const Tensor<> a = arange(1.0, 2000.0).unsqueeze(1);
  const Tensor<> b = arange(1.0, 500.0);
  const Tensor<> products = to_tensor(Array::of(a * b));
  EXPECT_TRUE(all(products / b == a).item<bool>());
  EXPECT_TRUE(all(sqrt(a * a) == a).item<bool>());
}

TEST_F(MathOnVulkan, WholeQuotientsAndRootsAreExact) { expect_exact_quotients_and_roots(); }

TEST_F(MathOnVulkan, QuotientsAndRootsNeedNoFusedMultiplyAdd) {
  const DeviceGuard guard(limited_vulkan_device());
  expect_exact_quotients_and_roots();
  for (const Fn fn : {Fn::div, Fn::sqrt}) {
    expect_results_of_c(fn, DType::f32);
    expect_results_of_c(fn, DType::f64);
  }
}

TEST_F(MathOnVulkan, HalvesRoundAsOnTheHost) {
  // Every f16 and the points between neighbours, from zero to past the largest.
  std::vector<float> values;
  for (int exponent = -26; exponent <= 16; ++exponent) {
    for (int step = 0; step < 4096; ++step) {
      const float value = std::ldexp(1 + static_cast<float>(step) / 4096, exponent);
      values.insert(values.end(), {value, -std::nextafter(value, 0.F), std::nextafter(value, 1e9F), -value});
    }
  }
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor<> on_host = tensor(values, {values.size()}, {.dtype = dtype, .device = Device("cpu")});
    const Tensor<> stored = tensor(values).to(dtype);
    EXPECT_EQ(stored.to_vector<float>(), on_host.to_vector<float>()) << dtype;
    EXPECT_EQ(stored.to(DType::f32).to_vector<float>(), on_host.to_vector<float>()) << dtype;
  }
}

}  // namespace
}  // namespace kiln::test
