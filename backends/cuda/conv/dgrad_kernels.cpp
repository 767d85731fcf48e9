#include "cuda/conv/dgrad_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/hash.hpp"
#include "cuda/api/context.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

constexpr int hopper_shared_bytes = 227 << 10;
/// This much is set aside to align the stages, and for the mbarriers and messages.
constexpr int hopper_spare_bytes = 2 << 10;
constexpr int most_hopper_stages = 10;
/// Three stages of the widest tile fit on every GPU from sm_80 on.
constexpr int warp_stages = 3;

int stage_bytes(const DgradTiling& tiling) { return (tiling.rows + tiling.columns) * dgrad_line_bytes; }

}  // namespace

int DgradTiling::threads() const {
  const int consumer_warps = rows / (16 * m_tiles);
  return (is_for_hopper() ? consumers * consumer_warps + 1 : consumer_warps) * warp_size;
}

int DgradTiling::stages() const {
  if (!is_for_hopper()) return warp_stages;
  return std::min((hopper_shared_bytes - hopper_spare_bytes) / stage_bytes(*this), most_hopper_stages);
}

int DgradTiling::shared_bytes() const {
  return stages() * stage_bytes(*this) + (is_for_hopper() ? hopper_spare_bytes : 0);
}

std::size_t DgradVariant::hash() const {
  auto hash = static_cast<std::uint64_t>(dtype);
  for (const int field : {rank, packet, tiling.rows, tiling.columns, tiling.consumers})
    hash = hash_combine(hash, field);
  return hash;
}

std::string dgrad_kernels(const DgradVariant& variant) {
  const DgradTiling& tiling = variant.tiling;
  return fmt::format(R"(using Element = {};
constexpr bool uses_tf32 = {}, dy_is_aligned = {};
constexpr int rank = {}, tile_rows = {}, tile_columns = {}, m_tiles = {}, packet = {};
constexpr int stages = {}, consumers = {};
{}{}{})",
                     storage_type(variant.dtype), variant.tf32, variant.dy_is_aligned, variant.rank,
                     tiling.rows, tiling.columns, tiling.m_tiles, variant.packet, tiling.stages(),
                     tiling.consumers, tensor_cores_source, dgrad_phases_source,
                     tiling.is_for_hopper() ? dgrad_hopper_source : dgrad_warps_source);
}

}  // namespace kiln::detail::cuda
