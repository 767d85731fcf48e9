#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "cpu/matmul/panel_product.hpp"

// Products whose second factor is the large one, as in inference. Each task owns some columns, and uses each
// part of that factor as soon as it has fetched it. So no packed copy of the weights has to be kept between
// calls.
namespace kiln::detail::cpu {

/// With more rows, packing is too small a part of the work to matter.
inline constexpr std::int64_t most_column_rows = 2048;
/// So many rows of a panel stay in the second-level cache.
inline constexpr std::int64_t cached_terms = 1024;

/// Into how many shares to cut the rows, so that `tasks` sets of columns keep all threads busy. Each share
/// packs for itself. No sum depends on this.
std::int64_t row_shares(std::int64_t tasks, std::int64_t rows);

/// One of `shares` parts of the rows, in whole register blocks.
std::span<const Offsets> share_of(std::span<const Offsets> rows, std::int64_t share, std::int64_t shares);

void multiply_by_columns(const TunedCall& call, const MatrixProduct& product, const RegionHooks& hooks);

/// Packs a region of the second factor into panels. The region starts at a multiple of `packed_multiple`
/// rows, and the memory has room up to the next one.
using Packer = std::function<void(void* panels, const Region& region)>;
inline constexpr std::int64_t packed_multiple = 32;

/// Sets `c` to the product with a second factor that only `pack` can read, one panel at a time.
void multiply_by_packed_columns(const TunedCall& call, const MatrixProduct& product, const Packer& pack);

}  // namespace kiln::detail::cpu
