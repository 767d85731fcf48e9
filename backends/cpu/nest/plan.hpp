#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/kernels/kernels.hpp"
#include "ir/nest.hpp"

namespace kiln::detail::cpu {

/// A tile, in scratch memory or, where that saves a copy, in an operand.
struct Slot {
  std::byte* data;
  /// The bytes from one line to the next, and whether that is not a line's own size. Both are set only if the
  /// lines are long.
  std::int64_t pitch;
  bool is_strided;
};

/// One call of a loop on one tile, or one on each of its long lines. Steps pass tiles through numbered slots.
struct Step {
  enum class Kind : std::uint8_t {
    map,        ///< `map` of the slots `operands`.
    select,     ///< `select` of the slots `operands`.
    load,       ///< The elements of input `operand`.
    positions,  ///< The positions of index `operand`.
    argument,   ///< Argument `operand` in every lane.
    constant,   ///< `word` in every lane.
    spread,     ///< Broadcasts the slot `operands[0]`, which has a lane for each row, to every point.
    stretch,    ///< The same for a slot with a lane for each line of the tile.
    fold,  ///< Combines the slot `operands[0]`, times `operands[2]` if set, into the totals in `operands[1]`.
    store,    ///< Writes the slot `operands[0]` to output `operand`.
    copy,     ///< Copies input 0 to output `operand`, which has its dtype, past the slots.
    gather,   ///< The elements of table `operand` at the indices in the slot `operands[0]`.
    scatter,  ///< Adds the slot `operands[1]` to table `operand`, at the indices in the slot `operands[0]`.
  };

  Kind kind = Kind::map;
  /// Whether a load may point its slot at contiguous elements instead of copying them.
  bool in_place = false;
  /// Whether the indices of a gather or a scatter have a lane for each line of the tile.
  bool has_flat_index = false;
  /// Whether they are the same in every tile.
  bool has_fixed_index = false;
  /// A bit for each operand of a map or a selection that has one lane for each line of the tile.
  std::uint8_t flat_operands = 0;
  /// A bit for each operand of a selection that is read as one value.
  std::uint8_t scalar_operands = 0;
  /// The element sizes of `operand`, or of a map's operands, and of the result.
  std::uint8_t operand_bytes = 0;
  std::uint8_t result_bytes = 0;
  /// The slot that the step sets. Slot 0 stands for none.
  int result = 0;
  std::array<int, 4> operands = {};
  /// A position in the launch's operands or arguments.
  int operand = 0;
  /// The output that the result is stored to next, and can be computed into directly; or -1.
  int destination = -1;
  /// The result's offset in the scratch memory, if it is not computed into `destination`.
  std::size_t offset = 0;
  ir::Word word = 0;
  MapLoop map = nullptr;
  SelectLoop select = nullptr;
  MoveLoop move = nullptr;
  FoldLoop fold = nullptr;
  /// Those of the dtype that a copy or a gather moves.
  const ElementLoops* elements = nullptr;
};

/// A nest compiled to lists of steps. `Tiling` defines tiles and strips.
struct Plan {
  /// What a plan depends on besides the nest.
  struct Key {
    const ir::Nest* nest;
    /// See `Tiling::fixed_inputs` and `Tiling::flat_inputs`.
    std::uint64_t fixed_inputs;
    std::uint64_t flat_inputs;
    /// See `Tiling::room`.
    std::int64_t lanes;
    bool by_columns;
    /// Whether a strip is a single tile, so that a sweep can reuse the values of earlier sweeps.
    bool whole_rows;
    /// See `Tiling::has_long_lines`.
    bool has_long_lines;

    friend bool operator==(const Key&, const Key&) = default;
  };

  struct Sweep {
    /// `per_row` (a lane for each row) and then `spreads` run once for each strip, before its tiles.
    std::vector<Step> per_row;
    std::vector<Step> spreads;
    /// `per_line` (a lane for each line of the tile) and then `per_tile` run for each tile.
    std::vector<Step> per_line;
    std::vector<Step> per_tile;
  };

  /// Steps that run once for each task, because their values are the same in every tile.
  std::vector<Step> fixed;
  std::vector<Sweep> sweeps;
  /// Steps that run after a strip's sweeps, with a lane for each row.
  std::vector<Step> finish;

  /// The scratch memory holds the slots, then the tiles.
  std::size_t scratch_bytes = 0;
  /// The number of steps that each tile takes.
  std::int64_t cost = 0;
};

Plan make_plan(const Kernels& kernels, const Plan::Key& key);

}  // namespace kiln::detail::cpu
