#pragma once

#include <algorithm>
#include <array>
#include <type_traits>
#include <vector>

#include "cpu/nest/plan.hpp"
#include "cpu/nest/tables.hpp"
#include "cpu/nest/tiling.hpp"

// How a plan's steps run on one tile.
namespace kiln::detail::cpu {

using PerAxis = NestLaunch::PerAxis;

/// The lanes that steps work on.
struct Tile {
  /// The coordinates of the first point.
  const PerAxis& corner;
  int rank;
  int outer_axis;
  int inner_axis;
  std::int64_t outer;
  std::int64_t inner;

  Block block(const PerAxis& strides) const {
    return {outer, inner, strides[outer_axis], strides[inner_axis]};
  }

  std::int64_t position(const PerAxis& strides) const {
    std::int64_t sum = corner[0] * strides[0];
    for (int axis = 1; axis < rank; ++axis) sum += corner[axis] * strides[axis];
    return sum;
  }
};

/// A tile whose lines may stay where they lie in an operand, and take a call each.
struct LongLines : Tile {};

/// A tile that covers a whole one-axis space. Most small ops take this path, which needs no index arithmetic.
struct Line {
  static constexpr std::int64_t outer = 1;
  std::int64_t inner;

  Block block(const PerAxis& strides) const { return {.inner = inner, .inner_stride = strides[0]}; }
  static std::int64_t position(const PerAxis& /*strides*/) { return 0; }
};

class StepRunner {
 public:
  /// `tiling` may be null if the nest does not reduce.
  StepRunner(const Kernels& kernels, const NestLaunch& launch, const Tiling* tiling, std::byte* scratch)
      : kernels_(kernels),
        launch_(launch),
        tiling_(tiling),
        operands_(launch.operands.data()),
        scratch_(scratch),
        slots_(reinterpret_cast<Slot*>(scratch)),
        takes_strided_(!launch.nest->has_tables) {
    slots_[0] = {};
  }

  template <class Lanes>
  [[gnu::flatten]] void run(const std::vector<Step>& steps, const Lanes tile) const {
    for (const Step& step : steps) {
      if (step.kind == Step::Kind::map) {
        map(step, tile);
      } else if (step.kind == Step::Kind::load) {
        load(step, tile);
      } else if (step.kind == Step::Kind::store) {
        store(step, tile);
      } else if (step.kind == Step::Kind::fold) {
        fold(step, tile);
      } else if (step.kind == Step::Kind::select) {
        select(step, tile);
      } else if (step.kind == Step::Kind::copy) {
        step.elements->copy(address(step.operand, step.operand_bytes, tile),
                            tile.block(operands_[step.operand].strides), address(0, step.operand_bytes, tile),
                            tile.block(operands_[0].strides));
      } else if (step.kind == Step::Kind::gather) {
        gather(step, tile);
      } else if (step.kind == Step::Kind::scatter) {
        scatter_add(kernels_, table_of(step, sizeof(float), tile),
                    reinterpret_cast<const float*>(slots_[step.operands[1]].data));
      } else {
        fill(step, tile);
      }
    }
  }

 private:
  /// Where each point of a tile finds the lane of its row.
  template <class Lanes>
  Block as_rows(const Lanes& tile) const {
    if (tiling_->spans_only_rows()) return {1, tile.outer * tile.inner, 0, 1};
    return tiling_->by_columns() ? Block{tile.outer, tile.inner, 0, 1} : Block{tile.outer, tile.inner, 1, 0};
  }

  template <class Lanes>
  std::byte* address(int operand, std::int64_t element_bytes, const Lanes& tile) const {
    return operands_[operand].data + tile.position(operands_[operand].strides) * element_bytes;
  }

  template <class Lanes>
  static constexpr bool is_by_lines = std::is_same_v<Lanes, LongLines>;

  /// Points the step's result at an operand's elements, if they are packed or `may_be_strided` lines.
  template <class Lanes>
  bool borrow(const Step& step, int operand, bool may_be_strided, const Lanes& tile) const {
    const Block block = tile.block(operands_[operand].strides);
    const bool is_strided = !block.is_packed();
    if (is_strided && !(is_by_lines<Lanes> && may_be_strided && takes_strided_ && block.inner_stride == 1))
      return false;
    Slot& slot = slots_[step.result];
    slot.data = address(operand, step.result_bytes, tile);
    if constexpr (is_by_lines<Lanes>) slot = {slot.data, block.outer_stride * step.result_bytes, is_strided};
    return true;
  }

  template <class Lanes>
  std::byte* place(const Step& step, const Lanes& tile) const {
    Slot& slot = slots_[step.result];
    const bool takes_lines = step.kind == Step::Kind::map || step.kind == Step::Kind::select;
    if (step.destination < 0 || !borrow(step, step.destination, takes_lines, tile)) {
      slot.data = scratch_ + step.offset;
      if constexpr (is_by_lines<Lanes>) slot = {slot.data, tile.inner * step.result_bytes, false};
    }
    return slot.data;
  }

  template <class Lanes>
  void map(const Step& step, const Lanes& tile) const {
    const Slot& a = slots_[step.operands[0]];
    const Slot& b = slots_[step.operands[1]];
    const Slot& c = slots_[step.operands[2]];
    std::byte* const result = place(step, tile);
    if constexpr (is_by_lines<Lanes>) {
      if (step.flat_operands != 0 || a.is_strided || b.is_strided || c.is_strided ||
          slots_[step.result].is_strided) {
        const auto pitch = [&](int bit, const Slot& slot) {
          return (step.flat_operands & bit) != 0 ? step.operand_bytes : slot.pitch;
        };
        const std::array pitches{slots_[step.result].pitch, pitch(1, a), pitch(2, b), pitch(4, c)};
        for (std::int64_t line = 0; line < tile.outer; ++line) {
          step.map(tile.inner, result + line * pitches[0], a.data + line * pitches[1],
                   b.data + line * pitches[2], c.data + line * pitches[3]);
        }
        return;
      }
    }
    step.map(tile.outer * tile.inner, result, a.data, b.data, c.data);
  }

  template <class Lanes>
  void select(const Step& step, const Lanes& tile) const {
    Selection selection{{}, step.scalar_operands};
    for (int i = 0; i < 4; ++i) selection.operands[i] = slots_[step.operands[i]].data;
    std::byte* const result = place(step, tile);
    if constexpr (is_by_lines<Lanes>) {
      const auto is_strided = [&](int slot) { return slots_[slot].is_strided; };
      if (step.flat_operands != 0 || is_strided(step.result) ||
          std::ranges::any_of(step.operands, is_strided)) {
        for (std::int64_t line = 0; line < tile.outer; ++line) {
          step.select(tile.inner, result + line * slots_[step.result].pitch, selection);
          for (int i = 0; i < 4; ++i) {
            selection.operands[i] +=
                (step.flat_operands >> i & 1) != 0 ? step.operand_bytes : slots_[step.operands[i]].pitch;
          }
        }
        return;
      }
    }
    step.select(tile.outer * tile.inner, result, selection);
  }

  template <class Lanes>
  void fold(const Step& step, const Lanes& tile) const {
    const Slot& terms = slots_[step.operands[0]];
    std::byte* const totals = slots_[step.operands[1]].data;
    const Slot& factors = slots_[step.operands[2]];
    const Block rows = as_rows(tile);
    if (!is_by_lines<Lanes> || !(terms.is_strided || factors.is_strided))
      return step.fold(totals, terms.data, factors.data, rows.outer, rows.inner);
    const std::int64_t pitch =
        (tiling_->spans_only_rows() ? tile.inner : rows.outer_stride) * step.operand_bytes;
    for (std::int64_t line = 0; line < tile.outer; ++line)
      step.fold(totals + line * pitch, terms.data + line * terms.pitch, factors.data + line * factors.pitch,
                1, tile.inner);
  }

  template <class Lanes>
  void load(const Step& step, const Lanes& tile) const {
    if (step.in_place && borrow(step, step.operand, true, tile)) return;
    step.move(place(step, tile), address(step.operand, step.operand_bytes, tile),
              tile.block(operands_[step.operand].strides));
  }

  template <class Lanes>
  void store(const Step& step, const Lanes& tile) const {
    std::byte* const memory = address(step.operand, step.operand_bytes, tile);
    const Slot& values = slots_[step.operands[0]];
    if (values.data == memory) return;
    const Block block = tile.block(operands_[step.operand].strides);
    if (!is_by_lines<Lanes> || !values.is_strided) return step.move(memory, values.data, block);
    for (std::int64_t line = 0; line < tile.outer; ++line) {
      step.move(memory + line * block.outer_stride * step.operand_bytes, values.data + line * values.pitch,
                {.inner = tile.inner, .inner_stride = block.inner_stride});
    }
  }

  template <class Lanes>
  TableTile table_of(const Step& step, std::int64_t element_bytes, const Lanes& tile) const {
    const NestLaunch::Operand& table = operands_[step.operand];
    const std::size_t own = std::min<std::size_t>(step.operand, verdicts_.size() - 1);
    if (!step.has_fixed_index || own == verdicts_.size() - 1) verdicts_[own] = {};
    return {{address(step.operand, element_bytes, tile), tile.block(table.strides), table.indexed.size,
             table.indexed.stride, reinterpret_cast<const std::int64_t*>(slots_[step.operands[0]].data),
             step.has_flat_index, &verdicts_[own]},
            reinterpret_cast<std::int64_t*>(table.indexed.report)};
  }

  template <class Lanes>
  void gather(const Step& step, const Lanes& tile) const {
    // The result may take the slot of the indices, so they are read before it is placed.
    const TableTile table = table_of(step, step.operand_bytes, tile);
    cpu::gather(*step.elements, table, step.operand_bytes, step.operand_bytes != step.result_bytes,
                place(step, tile));
  }

  /// Runs the steps that generate or broadcast values: positions, spreads, arguments and constants.
  template <class Lanes>
  void fill(const Step& step, const Lanes& tile) const {
    void* const result = place(step, tile);
    if (step.kind == Step::Kind::positions) {
      const NestLaunch::Operand& index = operands_[step.operand];
      kernels_.positions(result, index.start + tile.position(index.strides), tile.block(index.strides));
    } else if (step.kind == Step::Kind::spread) {
      step.move(result, slots_[step.operands[0]].data, as_rows(tile));
    } else if (step.kind == Step::Kind::stretch) {
      step.move(result, slots_[step.operands[0]].data, {tile.outer, tile.inner, 1, 0});
    } else {
      const ir::Word& word = step.kind == Step::Kind::argument ? launch_.arguments[step.operand] : step.word;
      step.move(result, &word, {.inner = tile.outer * tile.inner});
    }
  }

  const Kernels& kernels_;
  const NestLaunch& launch_;
  const Tiling* tiling_;
  const NestLaunch::Operand* operands_;
  std::byte* scratch_;
  Slot* slots_;
  /// The loops for tables take only packed tiles.
  bool takes_strided_;
  /// One for each of the first operands, and one that the others share.
  mutable std::array<TableLines::Verdict, 8> verdicts_ = {};
};

}  // namespace kiln::detail::cpu
