#include "cpu/matmul/panel_product.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "core/arithmetic.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

/// The most rows and columns of `b` that are packed at once. They stay in the last-level cache.
constexpr std::int64_t slab_size = 1024;
/// The rows of `a` in one task. They stay in the second-level cache while the panels stream past.
constexpr std::int64_t task_rows = 48;

/// The part of a product that one slab of `b` makes.
class SlabProduct {
 public:
  SlabProduct(const TunedCall& call, const MatrixProduct& product, const Region& slab, std::byte* panels)
      : call_(call),
        product_(product),
        slab_(slab),
        panels_(panels),
        width_(call.loops.panel_width),
        panel_count_(ceil_div(slab.columns, width_)),
        terms_(slab.rows) {
    for (std::int64_t k = 0; k < slab.rows; ++k) terms_[k] = {k, k * width_};
  }

  void pack() const {
    parallel_for(ceil_div(slab_.rows, band_rows()), grain_for(2 * band_rows() * slab_.columns),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t band = begin; band < end; ++band) pack_band(band * band_rows());
                 });
  }

  void multiply(const RegionHooks& hooks) const {
    // If there are few blocks of rows, tasks are also split by columns.
    constexpr std::int64_t plentiful_tasks = 40;
    constexpr std::int64_t fewest_columns = 256;
    const std::int64_t blocks = ceil_div(product_.rows, task_rows);
    const std::int64_t shares =
        std::min(ceil_div(plentiful_tasks, blocks), ceil_div(slab_.columns, fewest_columns));
    parallel_for(blocks * shares, 1, [&](std::int64_t begin, std::int64_t end) {
      Scratch packed_a(task_rows * padded_depth() * call_.element_bytes);
      std::array<Offsets, task_rows> rows;
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t row = task / shares * task_rows;
        const std::int64_t share = task % shares;
        const std::span block = std::span(rows).first(std::min(task_rows, product_.rows - row));
        if (task == begin || share == 0) pack_rows(row, block, packed_a.data());
        multiply_rows(row, block, packed_a.data(), panel_count_ * share / shares,
                      panel_count_ * (share + 1) / shares, hooks);
      }
    });
  }

 private:
  /// The rows of `b` that one task packs. Either way it then reads long runs.
  std::int64_t band_rows() const { return product_.b.row_major ? 16 : 128; }

  /// Rows that are a power of two apart would compete for the same sets of the cache.
  std::int64_t padded_depth() const { return slab_.rows + 16; }

  std::byte* panel(std::int64_t number) const { return call_.at(panels_, number * slab_.rows * width_); }

  void load(std::byte* target, const std::byte* source, const Block& block) const {
    call_.kernels.elements[call_.dtype].load(target, source, block);
  }

  void pack_band(std::int64_t first) const {
    call_.loops.weights[product_.b.dtype].pack_block(
        call_.at(panels_, first * width_), width_, slab_.rows * width_,
        element_of(product_.b, slab_.row + first, slab_.column),
        block_of(product_.b, std::min(band_rows(), slab_.rows - first), slab_.columns));
  }

  /// Copies rows of `a` from `first` on, and lists where they and the rows of `c` lie.
  void pack_rows(std::int64_t first, std::span<Offsets> rows, std::byte* packed) const {
    const Matrix& a = product_.a;
    const std::int64_t stride = a.row_major ? padded_depth() : slab_.rows;
    if (!a.row_major)
      load(packed, element_of(a, first, slab_.row), block_of(a, std::ssize(rows), slab_.rows));
    for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
      if (a.row_major)
        load(call_.at(packed, row * stride), element_of(a, first + row, slab_.row),
             block_of(a, 1, slab_.rows));
      rows[row] = {row * stride, (first + row) * product_.c_stride};
    }
  }

  void multiply_rows(std::int64_t first, std::span<const Offsets> rows, const std::byte* packed_a,
                     std::int64_t first_panel, std::int64_t end_panel, const RegionHooks& hooks) const {
    const Region region{first, slab_.column + first_panel * width_, std::ssize(rows),
                        std::min(slab_.columns, end_panel * width_) - first_panel * width_};
    if (slab_.row == 0 && hooks.start) hooks.start(region);
    call_.loops.indirect_product({.rows = rows,
                                  .terms = terms_,
                                  .columns = region.columns,
                                  .a = packed_a,
                                  .b = panel(first_panel),
                                  .panel_stride = slab_.rows * width_,
                                  .c = call_.at(static_cast<std::byte*>(product_.c), region.column),
                                  .accumulate = slab_.row > 0 || hooks.start});
    if (slab_.row + slab_.rows == product_.depth) hooks.finish(region);
  }

  const TunedCall& call_;
  const MatrixProduct& product_;
  Region slab_;
  std::byte* panels_;
  std::int64_t width_;
  std::int64_t panel_count_;
  std::vector<Offsets> terms_;
};

}  // namespace

bool suits_panels(std::int64_t rows, std::int64_t columns, std::int64_t depth) {
  return rows >= 4 * task_rows && columns >= 64 && depth >= 64 && rows * columns >= (1 << 25) / depth;
}

void multiply_by_panels(const TunedCall& call, const MatrixProduct& product, const RegionHooks& hooks) {
  const std::int64_t depth = ceil_div(product.depth, ceil_div(product.depth, slab_size));
  const std::int64_t columns =
      round_up(ceil_div(product.columns, ceil_div(product.columns, slab_size)), call.loops.panel_width);
  const Ref<runtime::Allocation> panels = call.engine.allocate(depth * columns * call.element_bytes);
  for (std::int64_t column = 0; column < product.columns; column += columns) {
    for (std::int64_t row = 0; row < product.depth; row += depth) {
      const Region slab{row, column, std::min(depth, product.depth - row),
                        std::min(columns, product.columns - column)};
      const SlabProduct part(call, product, slab, panels->address());
      part.pack();
      part.multiply(hooks);
    }
  }
}

}  // namespace kiln::detail::cpu
