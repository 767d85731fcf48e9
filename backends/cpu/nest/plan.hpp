#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/kernels.hpp"
#include "ir/nest.hpp"

namespace kiln::detail::cpu {

/// One call of a loop on one tile. Steps pass tiles through numbered slots, each of which points to scratch
/// memory or, where that saves a copy, into an operand.
struct Step {
  enum class Kind : std::uint8_t {
    map,        ///< `map` of the slots `operands`.
    load,       ///< The elements of input `operand`.
    positions,  ///< The positions of index `operand`.
    argument,   ///< Argument `operand` in every lane.
    constant,   ///< `word` in every lane.
    spread,     ///< The slot `operands[0]`, which has a lane for each row, at each point.
    fold,       ///< Combines the slot `operands[0]` into the row totals in `operands[1]`.
    store,      ///< Writes the slot `operands[0]` to output `operand`.
  };

  Kind kind = Kind::map;
  /// Whether a load may leave packed elements where they are.
  bool in_place = false;
  /// The bytes of an element of `operand`, and of one of the result.
  std::uint8_t operand_bytes = 0;
  std::uint8_t result_bytes = 0;
  /// The slot that the step sets. Slot 0 stands for none.
  int result = 0;
  std::array<int, 3> operands = {};
  /// A position in the launch's operands or arguments.
  int operand = 0;
  /// An operand that the result is stored to next, and may as well be computed into; or -1.
  int destination = -1;
  /// Where in the scratch memory the result goes otherwise.
  std::size_t offset = 0;
  ir::Word word = 0;
  MapLoop map = nullptr;
  MoveLoop move = nullptr;
  FoldLoop fold = nullptr;
};

/// A nest as lists of steps.
struct Plan {
  /// What a plan depends on besides the nest.
  struct Key {
    const ir::Nest* nest;
    /// See `Tiling::fixed_inputs`.
    std::uint64_t fixed_inputs;
    /// `tile_lanes` or `long_tile_lanes`.
    std::int64_t lanes;
    bool by_columns;
    /// A strip is one tile, so a sweep can use the values of the sweeps before it.
    bool whole_rows;

    friend bool operator==(const Key&, const Key&) = default;
  };

  struct Sweep {
    /// Once for each strip: these with a lane for each row, then these on the first tile.
    std::vector<Step> per_row;
    std::vector<Step> spreads;
    std::vector<Step> per_tile;
  };

  /// Once for each task: the values that are the same in every tile.
  std::vector<Step> fixed;
  std::vector<Sweep> sweeps;
  /// After a strip's sweeps, with a lane for each row.
  std::vector<Step> finish;

  /// The scratch memory holds the slots, then the tiles.
  std::size_t scratch_bytes = 0;
  /// The steps that each tile takes.
  std::int64_t cost = 0;
};

Plan make_plan(const Kernels& kernels, const Plan::Key& key);

}  // namespace kiln::detail::cpu
