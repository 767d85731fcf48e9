#pragma once

#include <span>
#include <vector>

#include "support/cases.hpp"

// What the tests of element-wise functions share.
namespace kiln::test {

struct Unary {
  const char* name;
  Tensor<> (*op)(Tensor<>);
  double (*reference)(double);
  Takes takes;
  Gives gives;
  /// The range of inputs.
  double low = -2;
  double high = 2;
};

struct Binary {
  const char* name;
  Tensor<> (*op)(Tensor<>, Tensor<>);
  double (*reference)(double, double);
  Takes takes;
  Gives gives;
  double low = -2;
  double high = 2;
};

Array mapped(Array x, double (*function)(double));

Case case_of(const Unary& f, const Shape& shape);
Case case_of(const Binary& f, const Shape& left, const Shape& right);

/// Expects results within a few units in the last place, in f32 and f64, from the least numbers to the
/// greatest.
void expect_accurate(std::span<const Unary> functions);

/// Expects the reference's very result for every pair of NaN, infinities, zeros and small integers.
void expect_exact_for_special_values(std::span<const Binary> functions);

/// The derivative at each of the points, in f32.
std::vector<double> slopes(Tensor<> (*op)(Tensor<>), const std::vector<double>& at);

}  // namespace kiln::test
