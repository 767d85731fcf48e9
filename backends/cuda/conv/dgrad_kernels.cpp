#include "cuda/conv/dgrad_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/hash.hpp"
#include "cuda/context.hpp"
#include "cuda/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

constexpr int hopper_shared_bytes = 227 << 10;
/// For aligning the stages, and for the barriers and messages.
constexpr int hopper_spare_bytes = 2 << 10;
constexpr int most_hopper_stages = 10;
/// Three stages of the widest tile fit on every GPU from sm_80 on.
constexpr int warp_stages = 3;

int stage_bytes(const DgradTiling& tiling) { return (tiling.rows + tiling.columns) * dgrad_line_bytes; }

std::string wgmma_macros(const DgradVariant& variant) {
  std::string names;
  std::string operands;
  for (int i = 0; i < variant.tiling.columns / 2; ++i) {
    names += fmt::format("{}%{}", i > 0 ? ", " : "", i + 2);
    operands += fmt::format("{}\"+f\"(s[{}])", i > 0 ? ", " : "", i);
  }
  // The options add to the sums, negate neither factor, and transpose neither where the type could.
  return fmt::format(
      "#define WGMMA_SHAPE \"m64n{}\"\n#define WGMMA_OPTIONS \"1, 1, 1{}\"\n"
      "#define SUM_NAMES \"{}\"\n#define SUM_OPERANDS(s) {}\n",
      variant.tiling.columns, is_half(variant.dtype) ? ", 0, 0" : "", names, operands);
}

}  // namespace

int DgradTiling::threads() const {
  const int team_warps = rows / (16 * slabs);
  return (is_for_hopper() ? teams * team_warps + 1 : team_warps) * warp_size;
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
  for (const int field : {rank, packet, tiling.rows, tiling.columns, tiling.teams})
    hash = hash_combine(hash, field);
  return hash;
}

std::string dgrad_kernels(const DgradVariant& variant) {
  const DgradTiling& tiling = variant.tiling;
  const bool is_f32 = variant.dtype == DType::f32;
  std::string source = fmt::format(
      "using Element = {};\n#define OPERAND \"{}\"\n#define MMA_DEPTH \"k{}\"\n#define RANK {}\n"
      "constexpr bool uses_tf32 = {}, dy_is_aligned = {};\n"
      "constexpr int rank = RANK, tile_rows = {}, tile_columns = {}, slabs = {}, packet = {};\n"
      "constexpr int stages = {}, teams = {};\n",
      storage_type(variant.dtype), is_f32 ? "tf32" : to_string(variant.dtype), is_f32 ? 8 : 16, variant.rank,
      variant.tf32, variant.dy_is_aligned, tiling.rows, tiling.columns, tiling.slabs, variant.packet,
      tiling.stages(), tiling.teams);
  source += dgrad_phases_source;
  if (!tiling.is_for_hopper()) return source.append(dgrad_warps_source);
  return source.append(wgmma_macros(variant)).append(dgrad_hopper_source);
}

}  // namespace kiln::detail::cuda
