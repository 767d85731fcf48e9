#pragma once

#include <cstddef>
#include <string>

#include "kiln/core/dtype.hpp"

// The text of the data gradient's kernels. kernels/dgrad_phases.cuh explains the terms.
namespace kiln::detail::cuda {

inline constexpr int dgrad_line_bytes = 128;

struct DgradTiling {
  int rows = 0;
  int columns = 0;
  int m_tiles = 0;
  /// kernels/dgrad_hopper.cu has 1 or 2 consumers. With 0, the kernel is kernels/dgrad_warps.cu.
  int consumers = 0;

  bool is_for_hopper() const { return consumers > 0; }
  int threads() const;
  int stages() const;
  int shared_bytes() const;

  friend bool operator==(const DgradTiling&, const DgradTiling&) = default;
};

/// The compile-time parameters of the kernels. Sizes, strides and padding are run-time arguments.
struct DgradVariant {
  DType dtype = DType::f32;
  bool tf32 = false;
  int rank = 0;
  int packet = 1;
  bool dy_is_aligned = false;
  DgradTiling tiling = {};

  std::size_t hash() const;
  friend bool operator==(const DgradVariant&, const DgradVariant&) = default;
};

/// Returns the source of `kiln_dgrad_pack` and `kiln_dgrad`.
std::string dgrad_kernels(const DgradVariant& variant);

}  // namespace kiln::detail::cuda
