#include "ops/scalar_functions.hpp"

#include <cmath>

#include "support/checks.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

/// Each element on its own, since results span many orders of magnitude.
void expect_each_near(const Array& got, const Array& want, const Array& x, double relative, double absolute) {
  for (std::size_t i = 0; i < want.values.size(); ++i) {
    const double a = got.values[i];
    const double b = want.values[i];
    const bool is_close = std::isfinite(b) && std::abs(a - b) <= relative * std::abs(b) + absolute;
    ASSERT_TRUE(a == b || is_close || (std::isnan(a) && std::isnan(b)))
        << "got " << a << ", not " << b << ", for " << x.values[i];
  }
}

}  // namespace

Array mapped(Array x, double (*function)(double)) {
  for (double& value : x.values) value = function(value);
  return x;
}

Case case_of(const Unary& f, const Shape& shape) {
  return {f.name,
          {{shape, f.low, f.high}},
          [&f](Operands& x) { return f.op(x[0]); },
          [&f](const Arrays& x) { return mapped(x[0], f.reference); },
          f.takes,
          f.gives};
}

Case case_of(const Binary& f, const Shape& left, const Shape& right) {
  return {f.name,
          {{left, f.low, f.high}, {right, f.low, f.high}},
          [&f](Operands& x) { return f.op(x[0], x[1]); },
          [&f](const Arrays& x) { return zip(x[0], x[1], f.reference); },
          f.takes,
          f.gives};
}

void expect_accurate(std::span<const Unary> functions) {
  Array x{{},
          {nan, inf, -inf, 0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, 88.7, 88.8, -87.3, -104, 709.7, 710, -746,
           1e-40}};
  Rng rng(2);
  while (x.values.size() < 2048) {
    const double exponent = x.values.size() % 2 == 0 ? rng.real(-120, 120) : rng.real(-8, 8);
    x.values.push_back(rng.real(-1, 1) * std::exp2(exponent));
  }
  x.shape = {x.values.size()};
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Array held = rounded(x, dtype);
    for (const Unary& function : functions) {
      SCOPED_TRACE(function.name + (" in " + to_string(dtype)));
      const bool is_single = dtype == DType::f32;
      expect_each_near(Array::of(function.op(to_tensor(held, dtype))),
                       rounded(mapped(held, function.reference), dtype), held, is_single ? 5e-7 : 1e-15,
                       is_single ? 2e-38 : 3e-308);
    }
  }
}

void expect_exact_for_special_values(std::span<const Binary> functions) {
  const std::vector<double> specials{nan, inf, -inf, 0.0, -0.0, 1, -1, 2};
  const Array column{{8, 1}, specials};
  const Array row{{8}, specials};
  for (const Binary& function : functions) {
    if (function.takes == Takes::integers_and_bools) continue;
    EXPECT_TRUE(is_near(Array::of(function.op(to_tensor(column), to_tensor(row))),
                        zip(column, row, function.reference), 0))
        << function.name;
  }
}

std::vector<double> slopes(T (*op)(T), const std::vector<double>& at) {
  const T x = to_tensor({{at.size()}, at}).require_grad();
  return op(x).backward(ones(x.shape()))[x].to_vector<double>();
}

}  // namespace kiln::test
