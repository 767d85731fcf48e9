#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/phase_forms.hpp"
#include "core/divisor.hpp"
#include "cuda/conv/dgrad_kernels.hpp"
#include "cuda/conv/problem.hpp"

namespace kiln::detail::cuda {

/// A `common::PhaseForm` cut into tiles, as the kernels' argument. It mirrors kernels/dgrad_phases.cuh.
struct DgradPlan {
  struct Group {
    std::int32_t residue;
    std::int32_t taps;
    std::int32_t shift;
  };
  struct Axis {
    Divisor positions;
    Divisor width;
    Divisor group_count;
    std::int32_t input;
    std::int32_t output;
    std::int32_t size;
    std::int32_t stride;
    std::int32_t padding;
    std::int32_t dilation;
    std::int32_t origin;
    std::int32_t span;
    std::int32_t shift_step;
    std::int32_t lowest_shift;
    std::array<Group, 8> groups;
  };

  /// `kiln_dgrad_pack` has this many blocks, each of which lays out one step's weights.
  std::int64_t packed_steps() const { return std::int64_t{products} * column_tiles * most_steps; }
  std::int64_t tiles() const { return std::int64_t{products} * column_tiles * row_tiles; }

  std::array<Axis, 3> axes;
  Divisor in_channels;
  std::int32_t out_channels;
  /// One filter tap takes `lines` steps along K, and the longest product takes `most_steps`.
  std::int32_t lines;
  std::int32_t most_steps;
  std::int32_t rows;
  std::int32_t columns;
  std::int32_t products;
  std::int32_t row_tiles;
  std::int32_t column_tiles;
  std::int32_t band_tiles;
};

/// Whether the kernels' 32-bit arithmetic holds the problem's tensors and windows.
bool has_small_indices(const ConvProblem& problem);

/// Needs `has_small_indices(problem)`. Returns nothing for too many groups, tiles or packed zeros.
std::optional<DgradPlan> plan_dgrad(const ConvProblem& problem, const common::PhaseForm& form,
                                    const DgradTiling& tiling);

}  // namespace kiln::detail::cuda
