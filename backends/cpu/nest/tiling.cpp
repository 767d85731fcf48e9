#include "cpu/nest/tiling.hpp"

#include <algorithm>
#include <optional>

#include "core/arithmetic.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

/// For an operand that is strided along the inner axis, the axis along which it is contiguous.
std::optional<int> transposed_axis(const NestLaunch& launch) {
  const int inner = launch.rank - 1;
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    const NestLaunch::Operand& operand = launch.operands[i];
    const bool is_gathered = !launch.nest->scatters && launch.nest->is_table(i);
    // A table has no stride along the axis that its indices follow.
    const auto stride = [&](int axis) {
      return operand.strides[axis] == 0 && is_gathered ? operand.indexed.stride : operand.strides[axis];
    };
    if (operand.data == nullptr || stride(inner) <= 1) continue;
    for (int axis = 0; axis < inner; ++axis) {
      if (stride(axis) == 1) return axis;
    }
  }
  return std::nullopt;
}

/// Whether an index depends on the column alone, so that it is computed once if a tile spans the columns.
bool has_column_index(const NestLaunch& launch) {
  return !launch.nest->reduces && launch.rank > 1 &&
         std::ranges::any_of(launch.operands, [&](const auto& operand) {
           const auto outer_strides = std::span(operand.strides).first(launch.rank - 1);
           return operand.data == nullptr && std::ranges::count(outer_strides, 0) == launch.rank - 1;
         });
}

/// The axis that a tile's lanes follow. A row of a few points fills no vector, so many such rows lie side by
/// side.
int inner_axis_of(const NestLaunch& launch) {
  const bool has_short_rows = launch.rank == launch.kept_rank + 1 && launch.row_length() < 4;
  return has_short_rows && launch.sizes[launch.kept_rank - 1] >= 32 ? launch.kept_rank - 1
                                                                    : launch.inner_axis();
}

/// Each value that varies along a row takes a tile, and so does each other value that it reads.
std::int64_t lanes_for(const NestLaunch& launch) {
  constexpr std::size_t most_bytes = 40;
  const ir::Nest& nest = *launch.nest;
  // Without a reduction, a value that is the same along each line or on all lines is not computed for each
  // point.
  constexpr unsigned along_lines = 1;
  constexpr unsigned across_lines = 2;
  constexpr unsigned everywhere = along_lines | across_lines;
  SmallVector<unsigned, 64> varies;
  std::size_t bytes = 0;
  for (const ir::Nest::Instruction& instruction : nest.body) {
    unsigned own = 0;
    if (nest.reduces || launch.rank == 1) {
      own = nest.per_row[varies.size()] ? 0 : everywhere;
    } else if (instruction.reads_input()) {
      const NestLaunch::PerAxis& strides = launch.operands[instruction.immediate].strides;
      for (int axis = 0; axis < launch.rank; ++axis)
        own |= strides[axis] == 0 ? 0 : axis == launch.rank - 1 ? along_lines : across_lines;
    }
    std::size_t repeated_bytes = 0;
    for (const int operand : instruction.operands) {
      if (operand >= 0 && !nest.reduces) own |= varies[operand];
      if (operand >= 0 && varies[operand] != everywhere) repeated_bytes += size_of(nest.body[operand].dtype);
    }
    varies.push_back(own);
    if (own == everywhere) bytes += size_of(instruction.dtype) + repeated_bytes;
    if (bytes > most_bytes) return tile_lanes;
  }
  return bytes > most_bytes / 2 ? 2 * tile_lanes : long_tile_lanes;
}

}  // namespace

Tiling::Tiling(const NestLaunch& launch, bool has_only_bytes)
    : launch_(launch),
      lanes_(has_only_bytes ? 2 * long_tile_lanes : lanes_for(launch)),
      inner_axis_(inner_axis_of(launch)),
      outer_axis_(inner_axis_),
      inner_(std::clamp<std::int64_t>(launch.sizes[inner_axis_], 1, lanes_)) {
  // Narrower strips of columns are more tasks.
  if (launch.nest->reduces && by_columns()) inner_ = std::min(inner_, tile_lanes);
  const bool is_swept_again =
      launch.nest->sweeps.size() > 1 && !by_columns() && launch.rank == launch.kept_rank + 1;
  if ((is_swept_again || has_column_index(launch)) && launch.sizes[inner_axis_] > lanes_ &&
      launch.sizes[inner_axis_] <= long_tile_lanes) {
    inner_ = launch.sizes[inner_axis_];
    outer_axis_ = inner_axis_ - 1;
  } else if (launch.rank > 1) {
    choose_outer_axis();
    outer_ = std::clamp<std::int64_t>(launch.sizes[outer_axis_], 1, lanes_ / inner_);
    if (launch.rank > launch.kept_rank) widen_small_tiles();
  }
  for (int axis = 0; axis < launch.rank; ++axis) {
    (axis < launch.kept_rank ? strips_ : tiles_per_strip_) *= tiles_along(axis);
  }
}

void Tiling::choose_outer_axis() {
  if (launch_.rank > launch_.kept_rank) {
    outer_axis_ = (by_columns() ? launch_.rank : launch_.kept_rank) - 1;
  } else if (const std::optional<int> contiguous = transposed_axis(launch_)) {
    // The tile then covers whole cache lines along both axes.
    constexpr std::int64_t line_lanes = 16;
    outer_axis_ = *contiguous;
    inner_ = std::min(inner_, lanes_ / std::min(launch_.sizes[*contiguous], line_lanes));
  } else {
    // A tile of a few short rows would not amortize its calls, so a longer axis takes their place.
    outer_axis_ = inner_axis_ - 1;
    for (int axis = outer_axis_ - 1; axis >= 0 && inner_ * launch_.sizes[outer_axis_] < tile_lanes / 4;
         --axis) {
      if (launch_.sizes[axis] > launch_.sizes[outer_axis_]) outer_axis_ = axis;
    }
  }
}

// The rows of a pooling window are a few points on each of several axes.
void Tiling::widen_small_tiles() {
  const int last = launch_.kept_rank - 1;
  if (last == 0 || inner_ * outer_ > tile_lanes / 4 || (!by_columns() && inner_ > 4)) return;
  const std::int64_t inner = std::min(launch_.sizes[last], lanes_);
  const std::int64_t outer = std::min(launch_.sizes[last - 1], lanes_ / inner);
  if (inner * outer < 4 * inner_ * outer_) return;
  inner_axis_ = last;
  outer_axis_ = last - 1;
  inner_ = inner;
  outer_ = outer;
}

std::int64_t Tiling::tiles_along(int axis) const {
  const std::int64_t size = launch_.sizes[axis];
  return size == extent(axis) ? 1 : ceil_div(size, extent(axis));
}

std::uint64_t Tiling::fixed_inputs() const {
  if (strips_ * tiles_per_strip_ <= 1) return 0;
  const bool spans_inner_axis = inner_ == launch_.sizes[inner_axis_];
  std::uint64_t fixed = 0;
  for (std::size_t input = 0; input < std::min<std::size_t>(launch_.nest->inputs.size(), 64); ++input) {
    bool moves = false;
    for (int axis = 0; axis < launch_.rank; ++axis) {
      moves |= launch_.operands[input].strides[axis] != 0 && !(axis == inner_axis_ && spans_inner_axis);
    }
    if (!moves) fixed |= std::uint64_t{1} << input;
  }
  return fixed;
}

std::uint64_t Tiling::flat_inputs() const {
  constexpr std::int64_t shortest_line = 8;
  if (inner_ < shortest_line || outer_axis_ == inner_axis_) return 0;
  std::uint64_t flat = 0;
  for (std::size_t input = 0; input < std::min<std::size_t>(launch_.nest->inputs.size(), 64); ++input) {
    if (launch_.operands[input].strides[inner_axis_] == 0) flat |= std::uint64_t{1} << input;
  }
  return flat;
}

std::int64_t Tiling::row_parts() const {
  // A total takes one addition for each tile, so very long rows are split for accuracy. Each threshold is at
  // least twice the target size, so that the parts are not split again.
  constexpr std::int64_t accurate_tiles = 2048;
  const std::int64_t worthwhile_tiles =
      std::max<std::int64_t>(grain_for((std::ssize(launch_.nest->body) + 2) * inner_ * outer_), 8);
  constexpr std::int64_t plentiful_strips = 64;
  std::int64_t parts = 1;
  if (strips_ < plentiful_strips / 4 && tiles_per_strip_ > 4 * worthwhile_tiles) {
    parts = std::min(tiles_per_strip_ / worthwhile_tiles, plentiful_strips / strips_);
  }
  if (tiles_per_strip_ > 2 * accurate_tiles) parts = std::max(parts, tiles_per_strip_ / accurate_tiles + 1);
  return parts;
}

}  // namespace kiln::detail::cpu
