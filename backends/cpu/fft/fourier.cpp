#include "cpu/fft/fourier.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/bounded_cache.hpp"
#include "cpu/isa.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"
#include "kiln/core/host_data.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t most_points = 1 << 15;

/// The powers of `exp(2 pi i / length)`, or of its conjugate for a forward transform.
std::shared_ptr<const HostData> roots_of_unity(std::int64_t length, bool is_inverse, DType dtype) {
  static Immortal<BoundedCache<std::int64_t, const HostData>> cache(std::size_t{16} << 20);
  const std::int64_t key = 4 * length + (is_inverse ? 2 : 0) + (dtype == DType::f64 ? 1 : 0);
  return cache->find_or_make(key, key, [&] {
    std::vector<double> parts;
    for (std::int64_t power = 0; power < length; ++power) {
      const double angle = 2 * std::numbers::pi * static_cast<double>(power) / static_cast<double>(length);
      // Quarter turns are exact, so that a signal's symmetry gives exact zeros.
      const auto exact = [&](double part) { return 4 * power % length == 0 ? std::round(part) : part; };
      parts.insert(parts.end(), {exact(std::cos(angle)), exact(std::sin(is_inverse ? angle : -angle))});
    }
    const TensorSpec spec{{length, 2}, dtype};
    const auto table = std::make_shared<HostData>(HostData{spec, std::vector<std::byte>(spec.bytes())});
    convert_elements(DType::f64, std::as_bytes(std::span(parts)), dtype, table->bytes);
    return CacheEntry<const HostData>{table, spec.bytes()};
  });
}

}  // namespace

runtime::Arrays fourier(runtime::Engine& engine, const runtime::FourierProblem& problem,
                        const runtime::ArrayRef& input, const TensorSpec& result) {
  const std::int64_t points = problem.is_real() ? problem.length / 2 : problem.length;
  if (points > most_points || (problem.is_real() && problem.length % 2 != 0)) return {};
  std::vector<int> radices;
  std::int64_t rest = points;
  for (; rest % 4 == 0; rest /= 4) radices.push_back(4);
  for (int radix = 2; radix <= FourierBlock::largest_radix && rest > 1; ++radix) {
    for (; rest % radix == 0; rest /= radix) radices.push_back(radix);
  }
  if (rest > 1) return {};

  const RealLoops& loops = best_kernels().reals[result.dtype];
  const auto roots = roots_of_unity(problem.length, problem.is_inverse(), result.dtype);
  const runtime::ArrayRef source = engine.densify(input, row_major(input->shape().rank()), result.dtype);
  runtime::ArrayRef target = engine.allocate(result, row_major(result.shape.rank()));
  const std::int64_t signals =
      (problem.kind == runtime::FourierProblem::Kind::real_forward ? input->shape() : result.shape).numel() /
      (2 * points);
  const auto signal_of = [&](const runtime::Array& array, std::int64_t signal) {
    return array.data() + array.spec().bytes() / signals * signal;
  };
  const std::int64_t lanes = loops.vector_lanes;
  parallel_for(ceil_div(signals, lanes), grain_for(32 * points * lanes),
               [&](std::int64_t begin, std::int64_t end) {
                 Scratch scratch(4 * (points + 1) * lanes * size_of(result.dtype));
                 for (std::int64_t first = begin * lanes; first < end * lanes; first += lanes) {
                   loops.fourier({points, radices, problem.is_real(), problem.is_inverse(),
                                  roots->bytes.data(), std::min(lanes, signals - first),
                                  signal_of(*source, first), signal_of(*target, first), scratch.data()});
                 }
               });
  return runtime::Arrays::of(std::move(target));
}

}  // namespace kiln::detail::cpu
