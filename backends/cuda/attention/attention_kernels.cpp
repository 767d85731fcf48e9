#include "cuda/attention/attention_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/hash.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {

bool AttentionVariant::uses_tma() const {
  return suits_tma && RowTiling::instruction_for(sm, dtype, tf32) == RowTiling::Instruction::wgmma &&
         std::max(key_features, value_features) <= 128;
}

std::optional<RowTiling> AttentionVariant::tiling() const {
  using Instruction = RowTiling::Instruction;
  const int features = std::max(key_features, value_features);
  RowTiling tiling{RowTiling::instruction_for(sm, dtype, tf32), dtype};
  // Wider heads leave no registers for the 64 keys of a `wgmma` step.
  if (tiling.instruction == Instruction::wgmma && features > 128) tiling.instruction = Instruction::mma_half;
  if (tiling.instruction == Instruction::wgmma) {
    tiling.step_rows = 64;
    const bool is_plain = !has_dropout && !mask;
    const bool is_wide = features > 64;
    if (uses_tma() && is_large && pass != Pass::key_grad &&
        (is_plain || (is_wide && pass == Pass::forward))) {
      // Warpgroups that share their keys and values read less, and so draw less power.
      tiling.warps = is_wide && pass == Pass::query_grad ? 12 : 8;
      tiling.resident = 16 / tiling.warps;
      tiling.stages = is_wide && pass == Pass::forward ? 2 : 3;
    } else if (!is_wide) {
      // Capping their registers lets more blocks share a multiprocessor.
      const std::array resident{is_plain && uses_tma() ? 5 : 4, is_plain ? 4 : 3, 3};
      tiling.resident = resident[static_cast<std::size_t>(pass)];
      if (pass == Pass::key_grad && uses_tma()) tiling.stages = 3;
    }
  } else if (tiling.instruction == Instruction::mma_half && features <= 128) {
    // The tiles are as large as the registers allow. Two MMA tiles share each read of K and V.
    tiling.m_tiles = features <= 64 ? 2 : 1;
    if (pass == Pass::forward || (pass == Pass::query_grad && tiling.m_tiles == 1)) tiling.step_rows = 64;
  } else if (dtype == DType::f64) {
    tiling.step_rows = 16;
  }
  const int pair_bytes = tiling.row_bytes(key_features) + tiling.row_bytes(value_features);
  return tiling.fitted(sm, pair_bytes, pass == Pass::forward ? tiling.row_bytes(key_features) : pair_bytes);
}

std::string AttentionVariant::source() const {
  // Folding the scale into the exponential costs one rounding of the scores, which a half type hides.
  const bool folds_scale =
      is_half(dtype) && has_positive_scale && mask.value_or(DType::boolean) == DType::boolean;
  return fmt::format(R"({}
{}#define {}
using Mask = {};
constexpr int key_features = {}, value_features = {};
constexpr bool has_mask = {}, has_dropout = {}, folds_scale = {};
{}{}{})",
                     tiling()->source(access_bytes), uses_tma() ? "#define USES_TMA\n" : "",
                     std::array{"FORWARD", "QUERY_GRAD", "KEY_GRAD"}[static_cast<std::size_t>(pass)],
                     storage_type(mask.value_or(DType::boolean)), key_features, value_features,
                     mask.has_value(), has_dropout, folds_scale, attention_scores_source,
                     attention_stream_source, attention_source);
}

std::string MaskVariant::source() const {
  return fmt::format("using Mask = {};\n{}", storage_type(dtype), attention_mask_source);
}

std::size_t AttentionVariant::hash() const {
  auto hash = static_cast<std::uint64_t>(dtype);
  for (const int field : {static_cast<int>(pass), key_features, value_features})
    hash = hash_combine(hash, field);
  return hash;
}

}  // namespace kiln::detail::cuda
