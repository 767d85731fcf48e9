#include "cuda/attention/row_tiling.hpp"

#include <fmt/format.h>

#include <array>

#include "core/arithmetic.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

/// A block can have this much on every GPU from `sm` on, after the kernels' static arrays.
int most_shared_bytes(int sm) { return (sm == 90 ? 220 : sm >= 80 ? 94 : 59) << 10; }

}  // namespace

RowTiling::Instruction RowTiling::instruction_for(int sm, DType dtype, bool allows_tf32) {
  if (sm < 80) return dtype == DType::f16 ? Instruction::mma_half : Instruction::fma;
  if (is_half(dtype)) return sm == 90 ? Instruction::wgmma : Instruction::mma_half;
  return dtype == DType::f32 && allows_tf32 ? Instruction::mma_tf32 : Instruction::fma;
}

int RowTiling::row_bytes(int features) const {
  const auto element = static_cast<int>(size_of(dtype));
  return instruction == Instruction::wgmma ? round_up(features * element, 128)
                                           : round_up(features, 16) * element + 16;
}

std::optional<RowTiling> RowTiling::fitted(int sm, int streamed_bytes, int own_bytes) const {
  const bool is_wgmma = instruction == Instruction::wgmma;
  const int alignment = is_wgmma ? 1024 : 0;
  const int least_step_rows = is_wgmma ? 64 : 16;
  const int least_warps = is_wgmma ? 4 : 1;
  for (RowTiling tiling = *this; tiling.warps >= least_warps;
       (tiling.step_rows > least_step_rows ? tiling.step_rows : tiling.warps) /= 2) {
    tiling.shared_bytes =
        alignment + stages * tiling.step_rows * streamed_bytes + tiling.block_rows() * own_bytes;
    if (tiling.shared_bytes <= most_shared_bytes(sm)) return tiling;
  }
  return std::nullopt;
}

std::string RowTiling::source(int access_bytes) const {
  return fmt::format(
      R"(#define USES_{}
using Element = {};
using Real = {};
constexpr bool uses_wgmma = {};
constexpr int access_bytes = {}, warps = {}, resident = {}, m_tiles = {}, step_rows = {}, stages = {};
{}{}{})",
      std::array{"WGMMA", "MMA_HALF", "MMA_TF32", "FMA"}[static_cast<std::size_t>(instruction)],
      storage_type(dtype), storage_type(compute_type(dtype)), instruction == Instruction::wgmma, access_bytes,
      warps, resident, m_tiles, step_rows, stages, tensor_cores_source, row_tiles_source,
      row_products_source);
}

}  // namespace kiln::detail::cuda
