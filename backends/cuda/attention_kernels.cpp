#include "cuda/attention_kernels.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "core/hash.hpp"
#include "cuda/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

using Pass = AttentionVariant::Pass;

/// What a block can have on every GPU of the architecture and later, less the kernels' own arrays.
int most_shared_bytes(int sm) { return (sm == 90 ? 222 : sm >= 80 ? 94 : 59) << 10; }

int row_bytes(int features, DType dtype) {
  return round_up(features, 16) * static_cast<int>(size_of(dtype)) + 16;
}

}  // namespace

std::optional<AttentionTiling> AttentionVariant::tiling() const {
  const int features = std::max(key_features, value_features);
  // As large as the registers allow. Two slabs share each read of the passing tile.
  AttentionTiling tiling{.warps = 4, .slabs = 1, .step = dtype == DType::f64 ? 16 : 32};
  if (is_half(dtype) && sm >= 80 && features <= 128) {
    tiling.slabs = features <= 64 ? 2 : 1;
    if (pass == Pass::forward || (pass == Pass::query_grad && tiling.slabs == 1)) tiling.step = 64;
  }
  const int pair_bytes = row_bytes(key_features, dtype) + row_bytes(value_features, dtype);
  const int own_bytes = pass == Pass::forward ? row_bytes(key_features, dtype) : pair_bytes;
  for (; tiling.warps > 0; (tiling.step > 16 ? tiling.step : tiling.warps) /= 2) {
    tiling.shared_bytes = 2 * tiling.step * pair_bytes + tiling.block_rows() * own_bytes;
    if (tiling.shared_bytes <= most_shared_bytes(sm)) return tiling;
  }
  return std::nullopt;
}

std::string AttentionVariant::source() const {
  const AttentionTiling tiles = *tiling();
  const std::string_view units = sm < 80 ? "PLAIN" : is_half(dtype) ? "HALF" : tf32 ? "TF32" : "PLAIN";
  return fmt::format(
      "#define {}\n#define UNITS_{}\n#define OPERAND \"{}\"\nusing Element = {};\nusing Real = {};\nusing "
      "Mask = {};\n"
      "constexpr int access_bytes = {}, warps = {}, slabs = {}, step = {}, key_features = {}, value_features "
      "= {};\n"
      "constexpr bool has_mask = {}, has_dropout = {};\n{}{}",
      std::array{"FORWARD", "QUERY_GRAD", "KEY_GRAD"}[static_cast<std::size_t>(pass)], units,
      to_string(dtype), storage_type(dtype), storage_type(compute_type(dtype)),
      storage_type(mask.value_or(DType::boolean)), access_bytes, tiles.warps, tiles.slabs, tiles.step,
      key_features, value_features, mask.has_value(), has_dropout, attention_tiles_source, attention_source);
}

std::size_t AttentionVariant::hash() const {
  auto hash = static_cast<std::uint64_t>(dtype);
  for (const int field : {static_cast<int>(pass), key_features, value_features})
    hash = hash_combine(hash, field);
  return hash;
}

}  // namespace kiln::detail::cuda
