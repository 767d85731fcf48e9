// Gathers and scatters of a tile. Evenly spaced indices, as of an embedding's row or a flip, are one run.
#include <algorithm>

#include "cpu/kernels/copy_block.hpp"
#include "cpu/kernels/install.hpp"

namespace kiln::detail::cpu::simd {
namespace {

using Verdict = TableLines::Verdict;

[[gnu::always_inline]] inline bool are_even(const std::int64_t* indices, std::int64_t count) {
  const std::int64_t step = indices[1] - indices[0];
  if (indices[count - 1] - indices[0] != step * (count - 1)) return false;
  std::int64_t differences = 0;
  for (std::int64_t i = 1; i < count; ++i) differences |= (indices[i] - indices[i - 1]) ^ step;
  return differences == 0;
}

[[gnu::always_inline]] inline bool are_inside(const std::int64_t* indices, std::int64_t count,
                                              std::int64_t size) {
  // The sign bit is set for an index outside.
  std::int64_t signs = 0;
  for (std::int64_t i = 0; i < count; ++i) signs |= indices[i] | (size - 1 - indices[i]);
  return signs >= 0;
}

/// Indices of which one is outside stay unchecked.
Verdict check(const TableLines& table) {
  constexpr std::int64_t shortest_run = 64;
  const std::int64_t inner = table.block.inner;
  // The first two and the last index bound a run, whose steps are too small to wrap around.
  const auto is_inside = [&](std::int64_t lane) { return are_inside(table.indices + lane, 1, table.size); };
  bool are_runs = inner >= shortest_run;
  for (std::int64_t lane = 0; are_runs && lane < table.block.lanes(); lane += inner)
    are_runs = is_inside(lane) && is_inside(lane + 1) && is_inside(lane + inner - 1) &&
               are_even(table.indices + lane, inner);
  if (are_runs) return Verdict::runs;
  return are_inside(table.indices, table.block.lanes(), table.size) ? Verdict::inside : Verdict::unchecked;
}

/// Calls `run(lane, first, stride)` for each line of the tile whose elements are evenly spaced, and
/// `one(lane, position)` for each other element. Returns false first if an index is outside.
[[gnu::always_inline]] inline bool for_selected(const TableLines table, const auto& run, const auto& one) {
  const auto [outer, inner, outer_stride, inner_stride] = table.block;
  const std::int64_t* const indices = table.indices;
  if (table.is_flat) {
    if (!are_inside(indices, outer, table.size)) return false;
    for (std::int64_t o = 0; o < outer; ++o)
      run(o * inner, o * outer_stride + indices[o] * table.stride, inner_stride);
    return true;
  }
  if (*table.verdict == Verdict::unchecked) *table.verdict = check(table);
  if (*table.verdict == Verdict::unchecked) return false;
  const bool are_runs = *table.verdict == Verdict::runs && inner > 1;
  for (std::int64_t o = 0; o < outer; ++o) {
    const std::int64_t* const own = indices + o * inner;
    if (are_runs) {
      run(o * inner, o * outer_stride + own[0] * table.stride,
          inner_stride + (own[1] - own[0]) * table.stride);
    } else {
      for (std::int64_t i = 0; i < inner; ++i)
        one(o * inner + i, o * outer_stride + i * inner_stride + own[i] * table.stride);
    }
  }
  return true;
}

/// Does nothing and returns false unless the tile's lines are runs that lie side by side, as in a transposed
/// table.
template <class T>
bool transpose_runs(T* out, const T* lines, const TableLines& table) {
  const auto [outer, inner, outer_stride, inner_stride] = table.block;
  const std::int64_t* const indices = table.indices;
  if (outer < 4 || inner < 16 || std::max(inner_stride, table.is_flat ? 0 : table.stride) <= 1) return false;
  if (table.is_flat) {
    if (!are_inside(indices, outer, table.size) || !are_even(indices, outer)) return false;
    const std::int64_t step = outer_stride + (indices[1] - indices[0]) * table.stride;
    if (step != 1 && step != -1) return false;
    const std::int64_t lowest = step == 1 ? 0 : outer - 1;
    transpose(out + lowest * inner, step * inner, lines + indices[0] * table.stride - lowest, inner_stride,
              inner, outer);
    return true;
  }
  if (outer_stride != 1 || !are_inside(indices, inner, table.size) || !are_even(indices, inner) ||
      !std::equal(indices + inner, indices + outer * inner, indices))
    return false;
  transpose(out, inner, lines + indices[0] * table.stride,
            inner_stride + (indices[1] - indices[0]) * table.stride, inner, outer);
  return true;
}

template <class T>
bool look_up(void* elements, const TableLines& table) {
  T* const out = static_cast<T*>(elements);
  const T* const lines = static_cast<const T*>(table.lines);
  if (transpose_runs(out, lines, table)) return true;
  return for_selected(
      table,
      [=, count = table.block.inner](std::int64_t lane, std::int64_t first, std::int64_t stride) {
        copy_run(out + lane, lines + first, stride, count);
      },
      [=](std::int64_t lane, std::int64_t position) { out[lane] = lines[position]; });
}

bool add_to_table(const TableLines& table, const float* terms) {
  float* const lines = static_cast<float*>(table.lines);
  return for_selected(
      table,
      [=, count = table.block.inner](std::int64_t lane, std::int64_t first, std::int64_t stride) {
        if (stride == 1) {
          KILN_INDEPENDENT_LANES
          for (std::int64_t i = 0; i < count; ++i) lines[first + i] += terms[lane + i];
        } else {
          for (std::int64_t i = 0; i < count; ++i) lines[first + i * stride] += terms[lane + i];
        }
      },
      [=](std::int64_t lane, std::int64_t position) { lines[position] += terms[lane]; });
}

}  // namespace

void install_tables(Kernels& kernels) {
  for (int number = 0; number < dtype_count; ++number) {
    const auto dtype = static_cast<DType>(number);
    kernels.elements[dtype].look_up =
        visit_dtype(dtype, []<class T>(std::type_identity<T>) { return &look_up<BitsOf<T>>; });
  }
  kernels.add_to_table = add_to_table;
}

}  // namespace kiln::detail::cpu::simd
