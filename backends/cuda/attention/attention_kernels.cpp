#include "cuda/attention/attention_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/hash.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {

std::optional<RowTiling> AttentionVariant::tiling() const {
  using Instruction = RowTiling::Instruction;
  const int features = std::max(key_features, value_features);
  RowTiling tiling{RowTiling::instruction_for(sm, dtype, tf32), dtype};
  // Wider heads leave no registers for the 64 keys of a `wgmma` step.
  if (tiling.instruction == Instruction::wgmma && features > 128) tiling.instruction = Instruction::mma_half;
  if (tiling.instruction == Instruction::wgmma) {
    tiling.step_rows = 64;
    // Capping their registers lets one more block of the gradient kernels fit on a multiprocessor.
    if (features <= 64 && !has_dropout && !mask && pass != Pass::forward)
      tiling.resident = pass == Pass::query_grad ? 4 : 3;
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
#define {}
using Mask = {};
constexpr int key_features = {}, value_features = {};
constexpr bool has_mask = {}, has_dropout = {}, folds_scale = {};
{})",
                     tiling()->source(access_bytes),
                     std::array{"FORWARD", "QUERY_GRAD", "KEY_GRAD"}[static_cast<std::size_t>(pass)],
                     storage_type(mask.value_or(DType::boolean)), key_features, value_features,
                     mask.has_value(), has_dropout, folds_scale, attention_source);
}

std::size_t AttentionVariant::hash() const {
  auto hash = static_cast<std::uint64_t>(dtype);
  for (const int field : {static_cast<int>(pass), key_features, value_features})
    hash = hash_combine(hash, field);
  return hash;
}

}  // namespace kiln::detail::cuda
