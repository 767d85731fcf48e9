#include "runtime/profile/profiler.hpp"

#include <algorithm>
#include <chrono>
#include <limits>

#include "kiln/core/error.hpp"
#include "kiln/ops/functions.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::runtime {
namespace {

/// Random data, since a GPU clocks higher on constants. It does not advance the application's random stream.
AnyTensor noise(Engine& engine, const TensorSpec& spec) {
  const AnyTensor zero = full(engine, {{}, DType::i64}, 0);
  return cast(run(ops::Random{{spec.shape, DType::f32}}, zero, zero), spec.dtype);
}

/// The time of one call in the fastest of a few batches, after a warm-up call that may compile and tune.
double least_seconds(Engine& engine, const std::function<void()>& work) {
  constexpr int batches = 4;
  constexpr int calls = 2;
  work();
  double least = std::numeric_limits<double>::infinity();
  for (int batch = 0; batch < batches; ++batch) {
    engine.driver().sync();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work();
    engine.driver().sync();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least / calls;
}

/// Doubles the size until a call takes so long that launch overhead and caches no longer matter.
double large_rate(std::int64_t size, std::int64_t largest,
                  const std::function<double(std::int64_t)>& seconds_at,
                  const std::function<double(double)>& amount_at) {
  constexpr double long_enough = 10e-3;
  try {
    for (;; size *= 2) {
      const double seconds = seconds_at(size);
      if (size >= largest || seconds >= long_enough) return amount_at(static_cast<double>(size)) / seconds;
    }
  } catch (const OutOfMemory&) {
    return 0;
  }
}

}  // namespace

double copy_ceiling(Engine& engine) {
  const auto seconds_at = [&](std::int64_t count) {
    const ArrayRef source = ArrayRef::downcast(full(engine, {{count}, DType::f32}, 1).handle());
    const ArrayRef target = engine.allocate(source->spec(), row_major(1));
    return least_seconds(engine, [&] { engine.copy(*source, *target); });
  };
  return large_rate(1 << 20, 1 << 27, seconds_at, [](double count) { return 2 * count * sizeof(float); });
}

double product_ceiling(Engine& engine, DType dtype) {
  const auto seconds_at = [&](std::int64_t side) {
    const AnyTensor factor = noise(engine, {{side, side}, dtype});
    return least_seconds(engine, [&] { run(ops::Matmul{}, factor, factor); });
  };
  return large_rate(64, 8192, seconds_at, [](double side) { return 2 * side * side * side; });
}

}  // namespace kiln::detail::runtime
