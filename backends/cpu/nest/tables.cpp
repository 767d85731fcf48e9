#include "cpu/nest/tables.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>

#include "cpu/nest/tiling.hpp"

namespace kiln::detail::cpu {
namespace {

bool check(const TableTile& table, std::int64_t index) {
  if (index >= 0 && index < table.operand.indexed.size) return true;
  auto* const report = reinterpret_cast<std::int64_t*>(table.operand.indexed.report);
  std::atomic_ref(report[0]).store(1, std::memory_order_relaxed);
  std::atomic_ref(report[1]).store(index, std::memory_order_relaxed);
  return false;
}

/// Calls `visit(lane, elements, count)` for each run of lanes whose elements are adjacent in the table.
template <class T, class Visit>
void for_runs(const TableTile& table, const Visit& visit) {
  const auto [outer, inner, outer_stride, inner_stride] = table.block;
  const std::int64_t stride = table.operand.indexed.stride;
  for (std::int64_t row = 0; row < outer; ++row) {
    T* const lines = reinterpret_cast<T*>(table.lines) + row * outer_stride;
    const std::int64_t* const indices = table.indices + row * inner;
    if (inner_stride == 1 && std::equal(indices + 1, indices + inner, indices)) {
      if (check(table, indices[0])) visit(row * inner, lines + indices[0] * stride, inner);
      continue;
    }
    for (std::int64_t i = 0; i < inner; ++i) {
      if (check(table, indices[i])) visit(row * inner + i, lines + i * inner_stride + indices[i] * stride, 1);
    }
  }
}

template <class T>
void gather_as(const TableTile& table, MoveLoop load, void* result) {
  std::array<T, long_tile_lanes> gathered;
  std::fill_n(gathered.begin(), table.block.lanes(), 0);
  for_runs<T>(table, [&](std::int64_t lane, const T* elements, std::int64_t count) {
    std::copy_n(elements, count, &gathered[lane]);
  });
  load(result, gathered.data(), {.inner = table.block.lanes(), .inner_stride = 1});
}

}  // namespace

void gather(const TableTile& table, std::int64_t element_bytes, MoveLoop load, void* result) {
  switch (element_bytes) {
    case 1: return gather_as<std::uint8_t>(table, load, result);
    case 2: return gather_as<std::uint16_t>(table, load, result);
    case 4: return gather_as<std::uint32_t>(table, load, result);
    default: return gather_as<std::uint64_t>(table, load, result);
  }
}

void scatter_add(const TableTile& table, const float* terms) {
  for_runs<float>(table, [&](std::int64_t lane, float* elements, std::int64_t count) {
    std::transform(elements, elements + count, terms + lane, elements, std::plus());
  });
}

}  // namespace kiln::detail::cpu
