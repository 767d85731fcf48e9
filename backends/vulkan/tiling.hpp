#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kiln/core/dtype.hpp"
#include "runtime/candidate.hpp"
#include "vulkan/capabilities.hpp"

namespace kiln::detail::vulkan {

/// How a product is spread over workgroups, and theirs over threads. All sizes are powers of two.
struct Tiling {
  /// Whether subgroups multiply on the matrix units, as opposed to threads in registers.
  bool is_cooperative = false;
  /// A workgroup's results, and how far along the sum it goes in a step.
  int m = 0;
  int n = 0;
  int k = 0;
  /// A thread's or a subgroup's results.
  int piece_m = 0;
  int piece_n = 0;
  /// How many steps workgroup memory holds: 1 or 2.
  int stages = 1;

  int threads(const Capabilities& device) const;
  /// The elements that a thread loads at once where they are aligned.
  int packet() const { return is_cooperative ? 8 : 4; }
  /// An upper bound, for any layout of the operands.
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

/// Such as "128x64", or "plain-128x64" where there are cooperative tilings for `dtype` too.
std::string name_of(const Tiling& tiling, const Capabilities& device, DType dtype);

/// `candidate`, with the tiling's name after its own.
runtime::Estimate estimate_of(const Capabilities& device, DType dtype, const Tiling& tiling,
                              const ProductSize& size, runtime::Candidate candidate);

/// In seconds on an H100. On a software device the smallest tiling is fastest, as the time goes into
/// compiling.
double estimate_time(const Capabilities& device, const Tiling& tiling, const ProductSize& size);

/// How much of the depth one workgroup should sum: less than all of it if the tiles are too few to fill the
/// device.
std::int64_t choose_part_depth(const Capabilities& device, const Tiling& tiling, const ProductSize& size);

/// Of a block of results, as `runtime::WorkEstimate` counts it. Matrix units count as no faster than
/// registers, since some drivers only imitate them.
double work_of_tile(std::int64_t m, std::int64_t n, std::int64_t depth);

std::int64_t count_tiles(const Tiling& tiling, const ProductSize& size);

}  // namespace kiln::detail::vulkan
