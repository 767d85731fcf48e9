#include "cuda/matmul/product_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/hash.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::MatrixProduct;

constexpr int line_bytes = 128;
constexpr int access_bytes = 16;

/// A block can have this much on every GPU of the architecture.
int most_shared_bytes(int sm) { return (sm == 90 ? 227 : sm == 80 ? 163 : 99) << 10; }

/// Both TMA and `cp.async` move aligned chunks, but only TMA can cut one at a line's end.
bool suits_copies(const MatrixProduct::Factor& factor, std::int64_t kept, std::int64_t depth, int sm) {
  return std::bit_cast<std::uintptr_t>(factor.data) % access_bytes == 0 && factor.stride % 8 == 0 &&
         (sm == 90 || (factor.is_k_major ? depth : kept) % 8 == 0);
}

/// With two stages, two blocks fit on a multiprocessor of sm_80, and one's epilogue overlaps the other's
/// products. A prologue's own queue takes the place of a stage.
int most_stages(const ProductVariant& variant) {
  if (variant.tiling.is_for_hopper()) return variant.prologue ? 3 : 4;
  return variant.tiling.sm == 80 || variant.prologue ? 2 : 3;
}

/// Sets the depths of the pipelines, which share the memory. Returns false if too little is left for one of
/// them.
bool choose_depths(ProductVariant& variant) {
  const int steps = variant.epilogue.patch_steps();
  const bool is_wide = variant.tiling.columns == 256;
  int& rows_ahead = variant.epilogue.rows_ahead;
  for (const int least_rows : {std::min(steps, 4), 2}) {
    for (variant.stages = most_stages(variant); variant.stages >= (is_wide ? 3 : 2); --variant.stages) {
      for (rows_ahead = std::min(steps, 8); rows_ahead >= least_rows; rows_ahead /= 2) {
        if (variant.shared_bytes() <= most_shared_bytes(variant.tiling.sm)) return true;
      }
    }
  }
  return false;
}

}  // namespace

std::vector<ProductTiling> ProductTiling::all_for(const runtime::OpenProduct& open, int sm) {
  constexpr std::int64_t largest_size = 1 << 30;
  const MatrixProduct& product = open.product;
  if (sm < 80 || !is_half(product.dtype) ||
      std::max({product.rows, product.columns, product.depth}) > largest_size ||
      !suits_copies(product.a, product.rows, product.depth, sm) ||
      !suits_copies(product.b, product.columns, product.depth, sm))
    return {};
  // Each tile of columns would run the prologue again.
  if (open.prologue != nullptr && product.columns > 128) return {};
  if (sm != 90) return {{sm, 128}};
  if (product.columns <= 128) return {{sm, product.columns <= 64 ? 64 : 128}};
  // A short sum leaves the time to the epilogue, which has more warps beside a narrow tile.
  if (product.depth < 512) return {{sm, 128}, {sm, 256}};
  return {{sm, 256}, {sm, 128}};
}

std::string ProductTiling::name() const {
  return fmt::format("{}/{}x{}", is_for_hopper() ? "hopper" : "warps", rows, columns);
}

std::optional<ProductVariant> ProductVariant::of(const runtime::OpenProduct& open,
                                                 const ProductTiling& tiling) {
  const MatrixProduct& product = open.product;
  // The widest tile, or a prologue, leaves registers for only one warpgroup of the epilogue.
  const bool lacks_registers = tiling.is_for_hopper() && (tiling.columns == 256 || open.prologue != nullptr);
  ProductVariant variant{
      tiling,
      product.dtype,
      product.a.is_k_major,
      product.b.is_k_major,
      product.bias != nullptr,
      NestVariant::of(open.epilogue, product.columns, tiling.columns, lacks_registers ? 4 : 8)};
  if (variant.epilogue.warps_down() == 0) return std::nullopt;
  if (open.prologue == nullptr) return choose_depths(variant) ? std::optional(variant) : std::nullopt;
  // With eight warps of the prologue, the sums of a wide tile's epilogue would spill.
  const bool spills =
      lacks_registers && tiling.columns == 128 && open.epilogue.lines != runtime::TileNest::Lines::none;
  NestVariant& prologue =
      variant.prologue.emplace(NestVariant::of(*open.prologue, product.depth, spills ? 4 : 8));
  for (prologue.rows_ahead = std::min(prologue.patch_steps(), 8); prologue.rows_ahead >= 2;
       prologue.rows_ahead /= 2) {
    if (choose_depths(variant)) return variant;
  }
  return std::nullopt;
}

int ProductVariant::threads() const {
  return 32 * (epilogue.warps + (!tiling.is_for_hopper() ? 0 : prologue ? 8 + prologue->warps : 8));
}

int ProductVariant::shared_bytes() const {
  // On Hopper the tile has memory of its own, and so do the barriers and the swizzle's alignment.
  const int beside = tiling.is_for_hopper() ? ProductTiling::rows * tiling.columns * 2 + 128 + 1024 : 0;
  return stages * (ProductTiling::rows + tiling.columns) * line_bytes + epilogue.queue_bytes() +
         (prologue ? prologue->queue_bytes() : 0) + beside;
}

std::string ProductVariant::source() const {
  const std::size_t first = epilogue.parameter_count();
  return fmt::format(R"(using Element = {};
constexpr bool a_is_k_major = {}, b_is_k_major = {}, has_bias = {};
constexpr int tile_columns = {}, stages = {}, resident = {}, operand_count = {};
#define HAS_PROLOGUE {:d}
{}{}{}{}{})",
                     storage_type(dtype), a_is_k_major, b_is_k_major, has_bias, tiling.columns, stages,
                     tiling.sm == 80 && !prologue ? 2 : 1,
                     first + (prologue ? prologue->parameter_count() : 0), prologue.has_value(),
                     tensor_cores_source, product_tiles_source, epilogue.source("epilogue", 0),
                     prologue ? prologue->source("prologue", first)
                              : "namespace prologue { constexpr int warps = 0, queue_bytes = 0; }\n",
                     tiling.is_for_hopper() ? product_hopper_source : product_warps_source);
}

std::size_t ProductVariant::hash() const {
  return hash_combine(std::bit_cast<std::uintptr_t>(epilogue.nest.get()), tiling.columns);
}

}  // namespace kiln::detail::cuda
