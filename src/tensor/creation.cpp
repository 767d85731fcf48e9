#include "kiln/tensor/creation.hpp"

#include <utility>

#include "core/fail.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"
#include "ops/tabulate.hpp"

namespace kiln::detail {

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
