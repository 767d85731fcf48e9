#include "cpu/nest/tables.hpp"

#include <array>
#include <atomic>
#include <cstring>

#include "cpu/nest/tiling.hpp"

namespace kiln::detail::cpu {
namespace {

/// Calls `visit(lane, position in the table)` for each index that is inside, and reports the others.
void for_valid_lanes(const TableTile& table, const auto& visit) {
  const auto [outer, inner, outer_stride, inner_stride] = table.block;
  for (std::int64_t lane = 0; lane < outer * inner; ++lane) {
    const std::int64_t index = table.indices[table.is_flat ? lane / inner : lane];
    if (index >= 0 && index < table.size) {
      visit(lane, lane / inner * outer_stride + lane % inner * inner_stride + index * table.stride);
    } else {
      std::atomic_ref(table.report[0]).store(1, std::memory_order_relaxed);
      std::atomic_ref(table.report[1]).store(index, std::memory_order_relaxed);
    }
  }
}

}  // namespace

void gather(const ElementLoops& loops, const TableTile& table, std::int64_t element_bytes, bool widens,
            void* result) {
  if (!widens && loops.look_up(result, table)) return;
  alignas(std::int64_t) std::array<std::byte, long_tile_lanes * sizeof(std::int64_t)> stored;
  if (!widens || !loops.look_up(stored.data(), table)) {
    std::memset(stored.data(), 0, table.block.lanes() * element_bytes);
    for_valid_lanes(table, [&](std::int64_t lane, std::int64_t position) {
      std::memcpy(&stored[lane * element_bytes],
                  static_cast<std::byte*>(table.lines) + position * element_bytes, element_bytes);
    });
  }
  (widens ? loops.load : loops.store_as_is)(result, stored.data(),
                                            {.inner = table.block.lanes(), .inner_stride = 1});
}

void scatter_add(const Kernels& kernels, const TableTile& table, const float* terms) {
  if (kernels.add_to_table(table, terms)) return;
  for_valid_lanes(table, [&](std::int64_t lane, std::int64_t position) {
    static_cast<float*>(table.lines)[position] += terms[lane];
  });
}

}  // namespace kiln::detail::cpu
