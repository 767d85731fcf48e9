#pragma once

#include <cstddef>
#include <cstdint>

#include "codegen/nest_launch.hpp"
#include "cpu/kernels/kernels.hpp"

namespace kiln::detail::cpu {

/// The lines of a table at a tile's points, and an index into each.
struct TableTile {
  const NestLaunch::Operand& operand;
  std::byte* lines;
  Block block;
  const std::int64_t* indices;
};

// These report an index that is out of range, and skip its element.

/// `load` widens the elements into `result`, which may overlap the indices.
void gather(const TableTile& table, std::int64_t element_bytes, MoveLoop load, void* result);
void scatter_add(const TableTile& table, const float* terms);

}  // namespace kiln::detail::cpu
