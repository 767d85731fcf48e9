#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kiln/core/dtype.hpp"
#include "runtime/tuning/candidate.hpp"
#include "vulkan/api/capabilities.hpp"

namespace kiln::detail::vulkan {

/// Splitting longer sums keeps rounding errors from piling up, and loops within what llvmpipe allows.
inline constexpr std::int64_t most_part_depth = 1 << 15;

/// How a product is tiled over workgroups, and a tile over threads. All sizes are powers of two.
struct Tiling {
  /// Whether subgroups multiply cooperative matrices, as opposed to threads using FMAs.
  bool is_cooperative = false;
  /// A workgroup computes m by n results, and advances by k in each step.
  int m = 0;
  int n = 0;
  int k = 0;
  /// Each thread computes this part of the tile, or each subgroup if the tiling is cooperative.
  int subtile_m = 0;
  int subtile_n = 0;
  /// How many steps workgroup memory holds: 1 or 2.
  int stages = 1;
  /// How many subgroups share a cooperative subtile and split each step along k. A small product then fills
  /// the device without the second launch of split-K.
  int slices = 1;

  int threads(const Capabilities& device) const;
  /// The elements that a thread loads at once where they are aligned.
  int packet() const { return is_cooperative ? 8 : 4; }
  /// Returns an upper bound on the workgroup memory, for any layout of the operands.
  std::size_t shared_bytes(DType dtype) const;

  friend bool operator==(const Tiling&, const Tiling&) = default;
};

struct ProductSize {
  std::int64_t batch;
  std::int64_t m;
  std::int64_t n;
  std::int64_t depth;
};

/// The tilings that the device can run for `dtype`. If it can run none, one whose compilation says why.
std::vector<Tiling> tilings_for(const Capabilities& device, DType dtype);

/// Such as "128x64", "16x16x8" with slices, or "plain-128x64" where there are cooperative tilings for `dtype`
/// too.
std::string name_of(const Tiling& tiling, const Capabilities& device, DType dtype);

/// Appends the tiling's name to the candidate's, and estimates its time.
runtime::Estimate estimate_of(const Capabilities& device, DType dtype, const Tiling& tiling,
                              const ProductSize& size, runtime::Candidate candidate);

/// Returns seconds on an H100. On a software device the smallest tiling wins, as compiling dominates.
double estimate_time(const Capabilities& device, const Tiling& tiling, const ProductSize& size);

/// Chooses the split-K: how much of the depth one workgroup sums. That is less than all of it if the tiles
/// are too few to fill the device.
std::int64_t choose_part_depth(const Capabilities& device, const Tiling& tiling, const ProductSize& size);

/// Returns the work of a tile, as `runtime::WorkEstimate` counts it. Cooperative matrices count as no faster
/// than FMAs, since some drivers only emulate them.
double work_of_tile(std::int64_t m, std::int64_t n, std::int64_t depth);

std::int64_t count_tiles(const Tiling& tiling, const ProductSize& size);

}  // namespace kiln::detail::vulkan
