#include "support/checks.hpp"

#include <algorithm>
#include <cmath>

namespace kiln::test {
namespace {

testing::AssertionResult holds_within(const Tensor<>& got, const std::vector<double>& want, double allowed) {
  return is_near({{got.numel()}, got.to_vector<double>()}, {{want.size()}, want}, allowed);
}

}  // namespace

double tolerance(DType dtype) {
  switch (dtype) {
    case DType::f16: return 3e-3;
    case DType::bf16: return 2.4e-2;
    case DType::f32: return 1e-5;
    case DType::f64: return 1e-12;
    default: return 0;
  }
}

testing::AssertionResult is_near(const Array& got, const Array& want, double tolerance) {
  if (got.shape != want.shape) {
    return testing::AssertionFailure() << "the shape is " << got.shape << ", not " << want.shape;
  }
  double scale = 1;
  for (const double value : want.values) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  for (std::size_t i = 0; i < want.values.size(); ++i) {
    const double a = got.values[i];
    const double b = want.values[i];
    if (a == b || std::abs(a - b) <= tolerance * scale || (std::isnan(a) && std::isnan(b))) continue;
    return testing::AssertionFailure()
           << "element " << i << " of " << want.shape << " is " << a << ", not " << b;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult holds(const Tensor<>& got, const std::vector<double>& want) {
  return holds_within(got, want, 0);
}

testing::AssertionResult holds_about(const Tensor<>& got, const std::vector<double>& want) {
  return holds_within(got, want, tolerance(got.dtype()));
}

testing::AssertionResult agrees(const Tensor<>& got, const Tensor<>& want, double allowed) {
  if (got.dtype() != want.dtype())
    return testing::AssertionFailure() << "the dtype is " << got.dtype() << ", not " << want.dtype();
  return is_near(Array::of(got), Array::of(want), allowed);
}

testing::AssertionResult mentions(const std::optional<std::string>& error, std::string_view text) {
  if (!error) return testing::AssertionFailure() << "no error; expected \"" << text << '"';
  if (error->find(text) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << *error << "\" does not contain \"" << text << '"';
}

}  // namespace kiln::test
