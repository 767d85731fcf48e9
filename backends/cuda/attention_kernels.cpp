#include "cuda/attention_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/hash.hpp"
#include "cuda/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {

std::optional<RowTiling> AttentionVariant::tiling() const {
  using Units = RowTiling::Units;
  const int features = std::max(key_features, value_features);
  RowTiling tiling{RowTiling::units_for(sm, dtype, tf32), dtype};
  // Wider heads leave no registers for the long steps of `wgmma`.
  if (tiling.units == Units::hopper && features > 128) tiling.units = Units::half;
  if (tiling.units == Units::hopper) {
    tiling.step = 64;
    // The gradients then fit another block on a multiprocessor, for a few registers less.
    if (features <= 64 && !has_dropout && !mask && pass != Pass::forward)
      tiling.resident = pass == Pass::query_grad ? 4 : 3;
  } else if (tiling.units == Units::half && features <= 128) {
    // As large as the registers allow. Two slabs share each read of the passing tile.
    tiling.slabs = features <= 64 ? 2 : 1;
    if (pass == Pass::forward || (pass == Pass::query_grad && tiling.slabs == 1)) tiling.step = 64;
  } else if (dtype == DType::f64) {
    tiling.step = 16;
  }
  const int pair_bytes = tiling.row_bytes(key_features) + tiling.row_bytes(value_features);
  return tiling.fitted(sm, pair_bytes, pass == Pass::forward ? tiling.row_bytes(key_features) : pair_bytes);
}

std::string AttentionVariant::source() const {
  // Folding costs as much precision as rounding the scores does, which a half type does not notice.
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
