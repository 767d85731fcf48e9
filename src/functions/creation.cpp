#include "kiln/tensor/creation.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/elements.hpp"
#include "core/fail.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// `element(i)` for each i below `count`, computed in f64 on the host, for a device that has no f64.
template <class Element>
AnyTensor tabulate(Executor& executor, std::int64_t count, DType dtype, const Element& element) {
  std::vector<double> values = host_vector<double>(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) values[i] = element(static_cast<double>(i));
  return upload(executor, {{count}, dtype}, DType::f64, std::as_bytes(std::span(values)));
}

std::int64_t count_steps(Scalar start, Scalar end, Scalar step, bool is_real) {
  const double steps = std::ceil((end.real() - start.real()) / step.real());
  const bool heads_for_end = step.real() > 0 ? end.real() >= start.real() : end.real() <= start.real();
  if (step.real() == 0 || !heads_for_end || !(steps < 0x1p62)) {
    fail("arange: cannot count from {} to {} in steps of {}", start.real(), end.real(), step.real());
  }
  if (is_real) return static_cast<std::int64_t>(steps);

  // Count in integers, since a double does not hold every i64.
  const auto distance = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  return static_cast<std::int64_t>(
      ceil_div(distance(start.integer(), end.integer()), distance(0, step.integer())));
}

}  // namespace

bool fits(Scalar value, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      using Limits = std::numeric_limits<T>;
      if (value.dtype() != DType::f64)
        return value.integer() >= Limits::min() && value.integer() <= Limits::max();
      return std::trunc(value.real()) >= static_cast<double>(Limits::min()) &&
             value.real() < static_cast<double>(Limits::max()) + 1;
    } else {
      return true;
    }
  });
}

DType default_dtype(Scalar value) { return value.dtype() == DType::f64 ? DType::f32 : value.dtype(); }

AnyTensor full(Executor& executor, const TensorSpec& spec, Scalar value) {
  if (!fits(value, spec.dtype)) fail("full: {} does not fit in {}", value.real(), spec.dtype);
  if (is_complex(spec.dtype))
    return cast(full(executor, {spec.shape, real_type(spec.dtype)}, value), spec.dtype);
  return std::move(run(executor, ops::Full{spec, value}, {})[0]);
}

AnyTensor arange(Executor& executor, Scalar start, Scalar end, Scalar step, std::optional<DType> dtype) {
  const bool is_real = start.dtype() == DType::f64 || end.dtype() == DType::f64 || step.dtype() == DType::f64;
  if (dtype == DType::boolean) fail("arange: not defined for bool tensors");
  const ops::Arange op{.count = count_steps(start, end, step, is_real),
                       .dtype = dtype.value_or(is_real ? DType::f32 : DType::i64),
                       .start = is_real ? Scalar(start.real()) : Scalar(start.integer()),
                       .step = is_real ? Scalar(step.real()) : Scalar(step.integer())};
  if (is_real && !executor.has_f64())
    return tabulate(executor, op.count, op.dtype, [&](double i) { return start.real() + i * step.real(); });
  return std::move(run(executor, op, {})[0]);
}

AnyTensor eye(Executor& executor, std::int64_t rows, std::int64_t columns, DType dtype) {
  check_spec("eye", {{rows, columns}, dtype});
  return cast(equal(unsqueeze(iota(executor, rows), 1), iota(executor, columns)), dtype);
}

AnyTensor linspace(Executor& executor, double start, double end, std::int64_t steps, DType dtype) {
  check_spec("linspace", {{steps}, dtype});
  if (dtype == DType::boolean) fail("linspace: not defined for bool tensors");
  if (steps < 2) return full(executor, {{steps}, dtype}, start);
  // Each half counts from its own end, so that both ends are exact.
  const double step = (end - start) / static_cast<double>(steps - 1);
  const std::int64_t half = steps / 2;
  const auto last = static_cast<double>(steps - 1);
  if (!executor.has_f64()) {
    return tabulate(executor, steps, dtype, [&](double i) {
      return i < static_cast<double>(half) ? start + i * step : end - (last - i) * step;
    });
  }
  const AnyTensor i = arange(executor, 0, steps, 1, DType::f64);
  return cast(where(map(Fn::lt, i, half), start + i * step, end - (last - i) * step), dtype);
}

}  // namespace kiln::detail
