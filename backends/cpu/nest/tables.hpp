#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/kernels/kernels.hpp"

namespace kiln::detail::cpu {

struct TableTile : TableLines {
  /// See `NestLaunch::Operand::indexed`.
  std::int64_t* report;
};

// These report an index that is out of range, and skip its element.

/// `result` may be the indices' memory.
void gather(const ElementLoops& loops, const TableTile& table, std::int64_t element_bytes, bool widens,
            void* result);
void scatter_add(const Kernels& kernels, const TableTile& table, const float* terms);

}  // namespace kiln::detail::cpu
