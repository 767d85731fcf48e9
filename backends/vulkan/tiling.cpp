#include "vulkan/tiling.hpp"

#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"

namespace kiln::detail::vulkan {
namespace {

struct Candidate {
  Tiling tiling;
  /// Its TFLOP/s on a large product on an H100. Only the ratios matter.
  double rate;
};

// The smallest of each kind comes last.
constexpr Candidate candidates[] = {
    {{true, 128, 128, 32, 64, 64, 2}, 250}, {{true, 64, 64, 32, 32, 32, 2}, 150},
    {{true, 32, 32, 32, 16, 16, 1}, 60},    {{false, 128, 128, 8, 8, 8, 2}, 40},
    {{false, 128, 64, 16, 8, 4, 2}, 33},    {{false, 64, 64, 16, 4, 4, 2}, 27},
    {{false, 128, 32, 16, 4, 4, 2}, 24},    {{false, 32, 32, 16, 4, 4, 1}, 18},
};

/// A compute unit needs about this many threads to hide the latency of memory.
constexpr std::int64_t threads_per_unit = 512;
/// A shorter sum does not pay for storing its part.
constexpr std::int64_t least_part_depth = 64;
/// Keeps rounding errors from piling up, and loops within what llvmpipe allows.
constexpr std::int64_t most_part_depth = 1 << 15;

bool can_run(const Capabilities& device, DType dtype, const Tiling& tiling) {
  if (tiling.is_cooperative != (dtype == DType::f16 && device.matrix_unit)) return false;
  // More results of f64 would not fit a thread's registers.
  if (dtype == DType::f64 && tiling.piece_m * tiling.piece_n > 16) return false;
  return tiling.threads(device) <= device.most_threads &&
         tiling.shared_bytes(dtype) <= device.most_shared_bytes;
}

double estimate_time(const Capabilities& device, const Candidate& candidate, const ProductSize& size) {
  const Tiling& tiling = candidate.tiling;
  const std::int64_t depth = choose_part_depth(device, tiling, size);
  const std::int64_t parts = ceil_div(std::max<std::int64_t>(size.depth, 1), depth);
  const std::int64_t rounds = ceil_div<std::int64_t>(count_tiles(tiling, size) * parts, device.compute_units);
  // Starting a tile and storing it cost about as much as 32 along the sum, and a part is read again.
  const auto work = static_cast<double>(rounds * (depth + (parts > 1 ? 96 : 32)));
  return work * tiling.m * tiling.n / candidate.rate;
}

}  // namespace

int Tiling::threads(const Capabilities& device) const {
  return (m / piece_m) * (n / piece_n) * (is_cooperative ? device.subgroup_size : 1);
}

std::size_t Tiling::shared_bytes(DType dtype) const {
  const auto elements = [&](int tile) {
    return is_cooperative ? tile * k + packet() * std::max(tile, k) : (tile + packet()) * k;
  };
  return stages * (elements(m) + elements(n)) * size_of(is_cooperative ? dtype : compute_type(dtype));
}

std::int64_t count_tiles(const Tiling& tiling, const ProductSize& size) {
  return size.batch * ceil_div<std::int64_t>(size.m, tiling.m) * ceil_div<std::int64_t>(size.n, tiling.n);
}

std::vector<Tiling> tilings_for(const Capabilities& device, DType dtype) {
  std::vector<Tiling> tilings;
  for (const Candidate& candidate : candidates) {
    if (can_run(device, dtype, candidate.tiling)) tilings.push_back(candidate.tiling);
  }
  return tilings;
}

Tiling choose_tiling(const Capabilities& device, DType dtype, const ProductSize& size) {
  // If the device can run none, compiling this one says why.
  Tiling best = std::rbegin(candidates)->tiling;
  double least_time = std::numeric_limits<double>::infinity();
  for (const Candidate& candidate : candidates) {
    if (!can_run(device, dtype, candidate.tiling)) continue;
    // A software device spends its time compiling, which the smallest keeps short.
    const double time = device.is_software ? 0 : estimate_time(device, candidate, size);
    if (time > least_time) continue;
    least_time = time;
    best = candidate.tiling;
  }
  return best;
}

std::int64_t choose_part_depth(const Capabilities& device, const Tiling& tiling, const ProductSize& size) {
  const std::int64_t threads = count_tiles(tiling, size) * tiling.threads(device);
  const std::int64_t wanted =
      std::min(device.compute_units * threads_per_unit / threads, size.depth / least_part_depth);
  const std::int64_t parts = std::max({wanted < 3 ? 1 : wanted, ceil_div(size.depth, most_part_depth)});
  return round_up<std::int64_t>(std::max<std::int64_t>(ceil_div(size.depth, parts), 1), tiling.k);
}

}  // namespace kiln::detail::vulkan
