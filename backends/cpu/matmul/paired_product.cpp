#include "cpu/matmul/paired_product.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/arithmetic.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"
#include "kiln/runtime/settings.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t block = PairedProduct::block;
constexpr std::int64_t element_bytes = 2;
/// A block of rows of this depth stays in the first-level cache.
constexpr std::int64_t most_terms = 512;

/// Equal pieces of whole blocks, of at most `most`.
std::int64_t piece_of(std::int64_t size, std::int64_t most) {
  return round_up(ceil_div(size, ceil_div(size, most)), block);
}

const std::byte* element_of(const PairedFactor& factor, std::int64_t line, std::int64_t term) {
  return factor.data + (line * factor.line_stride + term * factor.depth_stride) * element_bytes;
}

/// A pair moves as one f32.
void transpose_pairs(const Kernels& kernels, void* target, std::int64_t target_pitch, const void* source,
                     std::int64_t source_pitch, std::int64_t source_rows, std::int64_t source_columns) {
  kernels.elements[DType::f32].copy(target, {source_columns, source_rows, target_pitch, 1}, source,
                                    {source_columns, source_rows, 1, source_pitch});
}

/// Fills the rows up with zeros, from `terms` to a whole block.
void pad_rows(const Kernels& kernels, std::byte* rows, std::int64_t pitch, std::int64_t count,
              std::int64_t terms) {
  const std::uint16_t zero = 0;
  const std::int64_t missing = round_up(terms, block) - terms;
  kernels.elements[DType::bf16].copy(rows + terms * element_bytes, {count, missing, pitch, 1}, &zero,
                                     {count, missing, 0, 0});
}

/// The part of the result that one task sums.
struct TaskShape {
  TaskShape(std::int64_t all_rows, std::int64_t all_columns, std::int64_t depth) {
    // The task's columns of the right factor and its sums stay in the second-level cache.
    constexpr std::int64_t side = 256;
    rows = piece_of(all_rows, side);
    columns = piece_of(all_columns, depth <= most_terms ? 2 * side : side);
    const auto tasks = [&] { return ceil_div(all_rows, rows) * ceil_div(all_columns, columns); };
    const std::int64_t threads = get_num_threads();
    while (tasks() < 4 * threads && tasks() % threads != 0 && std::max(rows, columns) > block) {
      if (2 * rows >= columns && rows > block) {
        rows = piece_of(all_rows, rows - block);
      } else {
        columns = piece_of(all_columns, columns - block);
      }
    }
  }

  std::int64_t rows;
  std::int64_t columns;
};

}  // namespace

bool suits_pairs(const TunedCall& call, std::int64_t rows, std::int64_t columns, std::int64_t depth) {
  // With fewer rows a product takes as long as reading its weight, which needs no packing.
  constexpr std::int64_t fewest_rows = 8;
  const auto is_bf16 = [&](std::size_t input) { return call.inputs[input]->dtype() == DType::bf16; };
  const bool is_quantized = std::holds_alternative<ops::Composite>(call.call.op);
  // The tuner's candidates are the other loops, so forcing one rules these out.
  return call.kernels.pairs.is_granted != nullptr && is_bf16(0) && (is_bf16(1) || is_quantized) &&
         (is_quantized || runtime::Precision::current().forced(runtime::tuned_op(call.call)).empty()) &&
         std::min(rows, columns) >= fewest_rows && depth >= block / 2 &&
         rows * columns >= block * block / 2 && call.kernels.pairs.is_granted();
}

RowPacker rows_of(const TunedCall& call, const PairedFactor& factor) {
  return [&kernels = call.kernels, factor](std::byte* target, std::int64_t pitch, const Region& region) {
    const auto [first, term, lines, terms] = region;
    if (factor.depth_stride == 1) {
      return kernels.elements[DType::bf16].copy(target, {lines, terms, pitch, 1},
                                                element_of(factor, first, term),
                                                {lines, terms, factor.line_stride, 1});
    }
    Scratch pairs(round_up(terms, block) * block * element_bytes);
    for (std::int64_t line = 0; line < lines; line += block) {
      const std::int64_t count = std::min(block, lines - line);
      kernels.pairs.interleave(pairs.data(), element_of(factor, first + line, term),
                               {terms, count, factor.depth_stride, 1});
      transpose_pairs(kernels, target + line * pitch * element_bytes, pitch / 2, pairs.data(), block,
                      ceil_div<std::int64_t>(terms, 2), count);
    }
  };
}

SumsHook transposing(const TunedCall& call, SumsHook finish) {
  return [&kernels = call.kernels, finish = std::move(finish)](const Region& turned, float* sums,
                                                               std::int64_t pitch) {
    const Region region{turned.column, turned.row, turned.columns, turned.rows};
    const std::int64_t own_pitch = round_up(region.columns, block);
    Scratch own(region.rows * own_pitch * sizeof(float));
    kernels.elements[DType::f32].copy(own.data(), {region.rows, region.columns, own_pitch, 1}, sums,
                                      {region.rows, region.columns, 1, pitch});
    finish(region, reinterpret_cast<float*>(own.data()), own_pitch);
  };
}

PackedPairs::PackedPairs(const TunedCall& call, const PairedFactor& right, std::int64_t columns,
                         std::int64_t depth)
    : call_(call),
      columns_(columns),
      depth_(depth),
      panel_stride_(round_up(depth, block) * block),
      panels_(call.engine.allocate(ceil_div(columns, block) * panel_stride_ * element_bytes)) {
  parallel_for(ceil_div(columns, block), grain_for(2 * panel_stride_),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t number = begin; number < end; ++number) pack_panel(right, number * block);
               });
}

std::byte* PackedPairs::panel(std::int64_t column, std::int64_t first_term) const {
  return panels_->address() + (column / block * panel_stride_ + first_term * block) * element_bytes;
}

void PackedPairs::pack_panel(const PairedFactor& right, std::int64_t column) const {
  const std::int64_t count = std::min(block, columns_ - column);
  const std::int64_t whole = count < block ? 0 : depth_ / block * block;
  std::memset(panel(column, whole), 0, (panel_stride_ - whole * block) * element_bytes);
  const std::byte* const source = element_of(right, column, 0);
  if (right.depth_stride != 1)
    return call_.kernels.pairs.interleave(panel(column, 0), source, {depth_, count, right.depth_stride, 1});
  if ((reinterpret_cast<std::uintptr_t>(source) / element_bytes | right.line_stride | depth_) % 2 == 0)
    return transpose_pairs(call_.kernels, panel(column, 0), block, source, right.line_stride / 2, count,
                           depth_ / 2);
  // Here the pairs are not aligned.
  const std::int64_t pitch = round_up(depth_, block);
  Scratch lines(count * pitch * element_bytes);
  rows_of(call_, right)(lines.data(), pitch, {column, 0, count, depth_});
  pad_rows(call_.kernels, lines.data(), pitch, count, depth_);
  transpose_pairs(call_.kernels, panel(column, 0), block, lines.data(), pitch / 2, count, pitch / 2);
}

bool PackedPairs::is_finite() const {
  std::atomic<bool> is_spoiled = false;
  parallel_for(ceil_div(columns_, block), grain_for(panel_stride_ / 2),
               [&](std::int64_t begin, std::int64_t end) {
                 if (!call_.kernels.pairs.are_finite(panel(begin * block, 0), (end - begin) * panel_stride_))
                   is_spoiled = true;
               });
  return !is_spoiled;
}

void PackedPairs::multiply(std::int64_t rows, const RowPacker& left, const SumsHook& start,
                           const SumsHook& finish) const {
  const TaskShape shape(rows, columns_, depth_);
  const std::int64_t step = piece_of(depth_, most_terms);
  const std::int64_t strip = std::clamp(most_terms / step * block, block, std::min(shape.rows, 2 * block));
  // Rows that are a power of two apart would compete for the same sets of the cache.
  const std::int64_t a_pitch = step + block;
  const std::int64_t c_pitch = shape.columns + block / 2;
  const bool keeps_sums = step < depth_;
  const std::int64_t row_tasks = ceil_div(rows, shape.rows);
  const auto run = [&](const Region& task, std::byte* a, float* c) {
    for (std::int64_t term = 0; term < depth_; term += step) {
      const std::int64_t terms = std::min(step, depth_ - term);
      for (std::int64_t row = 0; row < task.rows; row += strip) {
        const Region part{task.row + row, task.column, std::min(strip, task.rows - row), task.columns};
        float* const sums = c + (keeps_sums ? row * c_pitch : 0);
        left(a, a_pitch, {part.row, term, part.rows, terms});
        pad_rows(call_.kernels, a, a_pitch, part.rows, terms);
        if (term == 0 && start) start(part, sums, c_pitch);
        call_.kernels.pairs.multiply({part.rows, part.columns, round_up(terms, block), a, a_pitch,
                                      panel(task.column, term), panel_stride_, sums, c_pitch,
                                      term > 0 || start});
        if (term + terms == depth_) finish(part, sums, c_pitch);
      }
    }
  };
  parallel_for(
      row_tasks * ceil_div(columns_, shape.columns),
      grain_for(shape.rows * shape.columns * (depth_ + 64) / 32), [&](std::int64_t begin, std::int64_t end) {
        Scratch a(strip * a_pitch * element_bytes);
        Scratch c((keeps_sums ? round_up(shape.rows, strip) : strip) * c_pitch * sizeof(float));
        // Neighbouring tasks share the larger of their two factors.
        const std::int64_t column_tasks = ceil_div(columns_, shape.columns);
        for (std::int64_t task = begin; task < end; ++task) {
          const bool by_rows = rows >= columns_;
          const std::int64_t row = (by_rows ? task / column_tasks : task % row_tasks) * shape.rows;
          const std::int64_t column = (by_rows ? task % column_tasks : task / row_tasks) * shape.columns;
          run({row, column, std::min(shape.rows, rows - row), std::min(shape.columns, columns_ - column)},
              a.data(), reinterpret_cast<float*>(c.data()));
        }
      });
}

}  // namespace kiln::detail::cpu
