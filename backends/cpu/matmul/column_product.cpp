#include "cpu/matmul/column_product.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/arithmetic.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"
#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cpu {
namespace {

class ColumnProduct {
 public:
  ColumnProduct(const TunedCall& call, const MatrixProduct& product, const Packer& pack)
      : call_(call),
        product_(product),
        pack_(pack),
        width_(call.loops.panel_width),
        most_panels_(product.b.row_major ? 4 : 1),
        rows_(product.rows),
        terms_(round_up(ceil_div(product.depth, ceil_div(product.depth, cached_terms / most_panels_)),
                        packed_multiple)) {
    const Block a = block_of(product.a, 1, 1);
    for (std::int64_t row = 0; row < product.rows; ++row)
      rows_[row] = {row * a.outer_stride, row * product.c_stride};
    for (std::int64_t k = 0; k < std::ssize(terms_); ++k) terms_[k] = {k * a.inner_stride, k * width_};
  }

  void run(const RegionHooks& hooks) const {
    const std::int64_t panels = ceil_div(product_.columns, width_);
    const std::int64_t sets =
        std::min(round_up<std::int64_t>(ceil_div(panels, most_panels_), get_num_threads()), panels);
    const std::int64_t shares = row_shares(sets, product_.rows);
    const std::int64_t cost = (product_.rows / shares + 8) * product_.depth * (product_.columns / sets) / 4;
    parallel_for(sets * shares, grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
      Scratch packed(ceil_div(panels, sets) * terms_.size() * width_ * call_.element_bytes);
      for (std::int64_t task = begin; task < end; ++task) {
        const std::span<const Offsets> rows = share_of(rows_, task % shares, shares);
        const std::int64_t first = panels * (task / shares) / sets * width_;
        const std::int64_t last = std::min(panels * (task / shares + 1) / sets * width_, product_.columns);
        if (!rows.empty())
          multiply({rows.data() - rows_.data(), first, std::ssize(rows), last - first}, packed.data(), hooks);
      }
    });
  }

 private:
  void multiply(const Region& region, std::byte* packed, const RegionHooks& hooks) const {
    if (hooks.start) hooks.start(region);
    for (std::int64_t first = 0; first < product_.depth; first += std::ssize(terms_)) {
      const std::int64_t count = std::min(std::ssize(terms_), product_.depth - first);
      pack_(packed, {first, region.column, count, region.columns});
      call_.loops.indirect_product({.rows = std::span(rows_).subspan(region.row, region.rows),
                                    .terms = std::span(terms_).first(count),
                                    .columns = region.columns,
                                    .a = element_of(product_.a, 0, first),
                                    .b = packed,
                                    .panel_stride = count * width_,
                                    .c = call_.at(static_cast<std::byte*>(product_.c), region.column),
                                    .accumulate = first > 0 || hooks.start});
    }
    if (hooks.finish) hooks.finish(region);
  }

  const TunedCall& call_;
  const MatrixProduct& product_;
  const Packer& pack_;
  std::int64_t width_;
  /// A task packs several panels of a row-major `b` at once, to read longer runs.
  std::int64_t most_panels_;
  std::vector<Offsets> rows_;
  /// The terms that are packed at once.
  std::vector<Offsets> terms_;
};

void multiply_unpacked(const TunedCall& call, const MatrixProduct& product, const RegionHooks& hooks) {
  const WeightLoops& loops = call.loops.weights[product.b.dtype];
  const auto add = product.b.row_major ? loops.row_products : loops.dot_products;
  // Tasks share no cache line of the result, and read the longest runs that they can of a row-major `b`.
  constexpr std::int64_t line_columns = 16;
  const std::int64_t task_columns =
      product.b.row_major ? round_up(ceil_div<std::int64_t>(product.columns, get_num_threads()), line_columns)
                          : line_columns;
  const std::int64_t cost = task_columns * product.depth * (product.rows + 3) / 4;
  parallel_for(ceil_div(product.columns, task_columns), grain_for(cost),
               [&](std::int64_t begin, std::int64_t end) {
                 const Region region{0, begin * task_columns, product.rows,
                                     std::min(end * task_columns, product.columns) - begin * task_columns};
                 MatrixProduct part = product;
                 part.columns = region.columns;
                 part.b.data = element_of(product.b, 0, region.column);
                 part.c = call.at(static_cast<std::byte*>(product.c), region.column);
                 if (hooks.start) {
                   hooks.start(region);
                 } else {
                   for (std::int64_t row = 0; row < part.rows; ++row)
                     std::memset(call.at(static_cast<std::byte*>(part.c), row * part.c_stride), 0,
                                 part.columns * call.element_bytes);
                 }
                 add(part);
                 hooks.finish(region);
               });
}

}  // namespace

std::int64_t row_shares(std::int64_t tasks, std::int64_t rows) {
  const std::int64_t threads = get_num_threads();
  // A share that packs more than it multiplies is still better than an idle thread.
  const std::int64_t fewest_rows = tasks < threads ? 12 : 48;
  // The last round of tasks may leave threads idle for up to a tenth of the time.
  std::int64_t shares = 1;
  while (10 * round_up(tasks * shares, threads) > 11 * tasks * shares && rows / (shares + 1) >= fewest_rows)
    ++shares;
  return shares;
}

std::span<const Offsets> share_of(std::span<const Offsets> rows, std::int64_t share, std::int64_t shares) {
  constexpr std::int64_t block_rows = 6;
  const auto start = [&](std::int64_t index) {
    return std::min(round_up(std::ssize(rows) * index / shares, block_rows), std::ssize(rows));
  };
  return rows.subspan(start(share), start(share + 1) - start(share));
}

void multiply_by_columns(const TunedCall& call, const MatrixProduct& product, const RegionHooks& hooks) {
  // With more rows, packing `b` once costs less than the extra additions to each result.
  constexpr std::int64_t most_unpacked_rows = 12;
  if (product.rows <= most_unpacked_rows && product.a.row_major)
    return multiply_unpacked(call, product, hooks);
  const Packer pack = [&](void* panels, const Region& terms) {
    const std::int64_t width = call.loops.panel_width;
    call.loops.weights[product.b.dtype].pack_block(panels, width, terms.rows * width,
                                                   element_of(product.b, terms.row, terms.column),
                                                   block_of(product.b, terms.rows, terms.columns));
  };
  ColumnProduct(call, product, pack).run(hooks);
}

void multiply_by_packed_columns(const TunedCall& call, const MatrixProduct& product, const Packer& pack) {
  ColumnProduct(call, product, pack).run({});
}

}  // namespace kiln::detail::cpu
