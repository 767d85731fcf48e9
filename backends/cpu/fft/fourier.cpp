#include "cpu/fft/fourier.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <functional>
#include <numbers>
#include <optional>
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

using Pairs = std::vector<std::complex<double>>;

constexpr std::int64_t most_points = 1 << 15;

enum class TableKind : std::uint8_t { roots, chirp };

/// A cached table of pairs in `dtype`, which `compute` gives in f64.
std::shared_ptr<const HostData> table_of(TableKind kind, std::int64_t length, bool is_inverse, DType dtype,
                                         const std::function<Pairs()>& compute) {
  static Immortal<BoundedCache<std::int64_t, const HostData>> cache(std::size_t{16} << 20);
  const std::int64_t key =
      8 * length + (kind == TableKind::chirp ? 4 : 0) + (is_inverse ? 2 : 0) + (dtype == DType::f64 ? 1 : 0);
  return cache->find_or_make(key, key, [&] {
    const Pairs pairs = compute();
    const TensorSpec spec{{std::ssize(pairs), 2}, dtype};
    const auto table = std::make_shared<HostData>(HostData{spec, std::vector<std::byte>(spec.bytes())});
    convert_elements(DType::f64, std::as_bytes(std::span(pairs)), dtype, table->bytes);
    return CacheEntry<const HostData>{table, spec.bytes()};
  });
}

/// `exp(2 pi i power / order)`, or its conjugate for a forward transform.
std::complex<double> root_of_unity(std::int64_t power, std::int64_t order, bool is_inverse) {
  const double angle = 2 * std::numbers::pi * static_cast<double>(power) / static_cast<double>(order);
  // Quarter turns are exact, so that a signal's symmetry gives exact zeros.
  const auto exact = [&](double part) { return 4 * power % order == 0 ? std::round(part) : part; };
  return {exact(std::cos(angle)), exact(std::sin(is_inverse ? angle : -angle))};
}

Pairs roots_of_unity(std::int64_t order, bool is_inverse) {
  Pairs roots;
  for (std::int64_t power = 0; power < order; ++power)
    roots.push_back(root_of_unity(power, order, is_inverse));
  return roots;
}

/// Nothing if a prime factor is too large.
std::optional<std::vector<int>> radices_of(std::int64_t points) {
  std::vector<int> radices;
  for (; points % 4 == 0; points /= 4) radices.push_back(4);
  for (int radix = 2; radix <= FourierBlock::largest_radix && points > 1; ++radix) {
    for (; points % radix == 0; points /= radix) radices.push_back(radix);
  }
  return points > 1 ? std::nullopt : std::optional(std::move(radices));
}

/// The shortest fast transform that convolves a signal without wrapping around.
std::int64_t points_for_chirp(std::int64_t length) {
  const auto least_with = [&](std::int64_t points) {
    while (points < 2 * length - 1) points *= 2;
    return points;
  };
  return std::min({least_with(1), least_with(3), least_with(5)});
}

/// See `FourierBlock::chirp`.
Pairs chirp_and_filter(std::int64_t length, bool is_inverse, std::int64_t points,
                       std::span<const int> radices) {
  Pairs table(length + points);
  const std::span filter = std::span(table).subspan(length);
  for (std::int64_t k = 0; k < length; ++k) {
    table[k] = root_of_unity(k * k % (2 * length), 2 * length, is_inverse);
    filter[k] = filter[(points - k) % points] = std::conj(table[k]) / static_cast<double>(points);
  }
  const RealLoops& loops = best_kernels().reals[DType::f64];
  const Pairs roots = roots_of_unity(points, false);
  Scratch scratch(4 * (points + 1) * loops.vector_lanes * sizeof(double));
  loops.fourier(
      {points, radices, false, false, roots.data(), 1, filter.data(), filter.data(), scratch.data()});
  return table;
}

}  // namespace

runtime::Arrays fourier(runtime::Engine& engine, const runtime::FourierProblem& problem,
                        const runtime::ArrayRef& input, const TensorSpec& result) {
  if (problem.is_real() && problem.length % 2 != 0) return {};
  const std::int64_t length = problem.is_real() ? problem.length / 2 : problem.length;
  const bool has_chirp = !radices_of(length);
  const std::int64_t points = has_chirp ? points_for_chirp(length) : length;
  if (points > most_points || (has_chirp && problem.is_real())) return {};
  const std::vector<int> radices = radices_of(points).value();

  const RealLoops& loops = best_kernels().reals[result.dtype];
  const std::int64_t order = has_chirp ? points : problem.length;
  const bool is_inverse = problem.is_inverse() && !has_chirp;
  const auto roots = table_of(TableKind::roots, order, is_inverse, result.dtype,
                              [&] { return roots_of_unity(order, is_inverse); });
  const auto chirp =
      !has_chirp ? nullptr : table_of(TableKind::chirp, length, problem.is_inverse(), result.dtype, [&] {
        return chirp_and_filter(length, problem.is_inverse(), points, radices);
      });
  const runtime::ArrayRef source = engine.densify(input, row_major(input->shape().rank()), result.dtype);
  runtime::ArrayRef target = engine.allocate(result, row_major(result.shape.rank()));
  const std::int64_t signals =
      (problem.kind == runtime::FourierProblem::Kind::real_forward ? input->shape() : result.shape).numel() /
      (2 * length);
  const auto signal_of = [&](const runtime::Array& array, std::int64_t signal) {
    return array.data() + array.spec().bytes() / signals * signal;
  };
  const std::int64_t lanes = loops.vector_lanes;
  parallel_for(ceil_div(signals, lanes), grain_for(32 * points * lanes),
               [&](std::int64_t begin, std::int64_t end) {
                 Scratch scratch(4 * (points + 1) * lanes * size_of(result.dtype));
                 for (std::int64_t first = begin * lanes; first < end * lanes; first += lanes) {
                   loops.fourier({points, radices, problem.is_real(), is_inverse, roots->bytes.data(),
                                  std::min(lanes, signals - first), signal_of(*source, first),
                                  signal_of(*target, first), scratch.data(), has_chirp ? length : 0,
                                  has_chirp ? chirp->bytes.data() : nullptr});
                 }
               });
  return runtime::Arrays::of(std::move(target));
}

}  // namespace kiln::detail::cpu
