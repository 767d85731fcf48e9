#include "vulkan/matmul/tiling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "codegen/work_estimate.hpp"
#include "core/arithmetic.hpp"

namespace kiln::detail::vulkan {
namespace {

struct RatedTiling {
  Tiling tiling;
  /// This is the TFLOP/s measured for a large product on an H100.
  double rate;
};

// The smallest plain tiling comes last. A second stage slows the cooperative tiles by a third, since fewer
// workgroups then fit on a compute unit.
constexpr RatedTiling rated_tilings[] = {
    {{true, 128, 128, 32, 64, 64, 1}, 285}, {{true, 128, 64, 32, 64, 32, 1}, 220},
    {{true, 64, 64, 64, 32, 32, 1}, 180},   {{true, 128, 32, 64, 32, 32, 1}, 160},
    {{true, 32, 32, 32, 16, 16, 1}, 75},    {{true, 16, 16, 256, 16, 16, 1, 8}, 25},
    {{false, 128, 128, 8, 8, 8, 2}, 38},    {{false, 128, 64, 16, 8, 4, 2}, 33},
    {{false, 64, 64, 16, 4, 4, 2}, 31},     {{false, 128, 32, 16, 4, 4, 2}, 26},
    {{false, 32, 32, 16, 4, 4, 1}, 27},
};

constexpr double rated_compute_units = 132;

/// A compute unit needs about this many threads to hide the latency of memory.
constexpr std::int64_t threads_per_unit = 512;
/// With split-K, a shorter part does not pay for storing its partial sums.
constexpr std::int64_t least_part_depth = 64;

bool can_run(const Capabilities& device, DType dtype, const Tiling& tiling) {
  if (tiling.is_cooperative && !device.has_matrix_unit_for(dtype)) return false;
  // More results of f64 would not fit a thread's registers.
  if (dtype == DType::f64 && tiling.subtile_m * tiling.subtile_n > 16) return false;
  // llvmpipe takes minutes to compile larger ones.
  if (device.is_software && tiling.is_cooperative && tiling.m > 32) return false;
  return tiling.threads(device) <= device.most_threads &&
         tiling.shared_bytes(dtype) <= device.most_shared_bytes;
}

/// Slices pay only while all tiles run at once, and a product's time is that of its launches.
bool suits_slices(const Capabilities& device, const Tiling& tiling, const ProductSize& size) {
  return size.depth >= tiling.k && size.depth <= 4096 &&
         count_tiles(tiling, size) <= 4 * device.compute_units;
}

}  // namespace

int Tiling::threads(const Capabilities& device) const {
  return (m / subtile_m) * (n / subtile_n) * (is_cooperative ? slices * device.subgroup_size : 1);
}

std::size_t Tiling::shared_bytes(DType dtype) const {
  const auto elements = [&](int tile) {
    return is_cooperative ? tile * k + packet() * std::max(tile, k) : (tile + packet()) * k;
  };
  const std::size_t steps =
      stages * (elements(m) + elements(n)) * size_of(is_cooperative ? dtype : compute_type(dtype));
  // The results pass through in strips of at most 16 rows.
  const std::size_t strips =
      sizeof(float) * slices * (m / subtile_m) * (n / subtile_n) * 16 * (subtile_n + 8);
  return is_cooperative ? std::max(steps, strips) : steps;
}

double work_of_tile(std::int64_t m, std::int64_t n, std::int64_t depth) {
  return static_cast<double>(m * n) * (static_cast<double>(depth) + work_of_access);
}

std::int64_t count_tiles(const Tiling& tiling, const ProductSize& size) {
  return size.batch * ceil_div<std::int64_t>(size.m, tiling.m) * ceil_div<std::int64_t>(size.n, tiling.n);
}

std::vector<Tiling> tilings_for(const Capabilities& device, DType dtype) {
  std::vector<Tiling> tilings;
  for (const RatedTiling& rated : rated_tilings) {
    if (can_run(device, dtype, rated.tiling)) tilings.push_back(rated.tiling);
  }
  if (tilings.empty()) tilings.push_back(std::rbegin(rated_tilings)->tiling);
  return tilings;
}

std::string name_of(const Tiling& tiling, const Capabilities& device, DType dtype) {
  const bool has_rivals = !tiling.is_cooperative && device.has_matrix_unit_for(dtype);
  if (tiling.slices > 1) return fmt::format("{}x{}x{}", tiling.m, tiling.n, tiling.slices);
  return fmt::format("{}{}x{}", has_rivals ? "plain-" : "", tiling.m, tiling.n);
}

runtime::Estimate estimate_of(const Capabilities& device, DType dtype, const Tiling& tiling,
                              const ProductSize& size, runtime::Candidate candidate) {
  candidate.name += '/' + name_of(tiling, device, dtype);
  const char* units = tiling.is_cooperative ? "matrix units" : "registers";
  if (tiling.slices > 1) units = suits_slices(device, tiling, size) ? "slices" : "";
  return {std::move(candidate), estimate_time(device, tiling, size), units};
}

double estimate_time(const Capabilities& device, const Tiling& tiling, const ProductSize& size) {
  if (device.is_software) return 1e-9 * tiling.m * tiling.n * tiling.slices * tiling.slices;
  const std::int64_t depth = choose_part_depth(device, tiling, size);
  const std::int64_t parts = ceil_div(std::max<std::int64_t>(size.depth, 1), depth);
  const std::int64_t rounds = ceil_div<std::int64_t>(count_tiles(tiling, size) * parts, device.compute_units);
  // A tile's prologue and epilogue cost about as much as 32 more along K, and partial sums are read again.
  const auto work = static_cast<double>(rounds * (depth + (parts > 1 ? 96 : 32)));
  const double rate = 1e12 * std::ranges::find(rated_tilings, tiling, &RatedTiling::tiling)->rate;
  return 2 * work * tiling.m * tiling.n * rated_compute_units / rate;
}

std::int64_t choose_part_depth(const Capabilities& device, const Tiling& tiling, const ProductSize& size) {
  const std::int64_t threads = count_tiles(tiling, size) * tiling.threads(device);
  const std::int64_t wanted =
      std::min(device.compute_units * threads_per_unit / threads, size.depth / least_part_depth);
  const std::int64_t parts =
      std::max({wanted < 3 || tiling.slices > 1 ? 1 : wanted, ceil_div(size.depth, most_part_depth)});
  return round_up<std::int64_t>(std::max<std::int64_t>(ceil_div(size.depth, parts), 1), tiling.k);
}

}  // namespace kiln::detail::vulkan
