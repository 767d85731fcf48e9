#include "cuda/row_tiling.hpp"

#include <fmt/format.h>

#include <array>

#include "core/arithmetic.hpp"
#include "cuda/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

/// What a block can have on every GPU of the architecture and later, less the kernels' own arrays.
int most_shared_bytes(int sm) { return (sm == 90 ? 220 : sm >= 80 ? 94 : 59) << 10; }

}  // namespace

RowTiling::Units RowTiling::units_for(int sm, DType dtype, bool allows_tf32) {
  if (sm < 80) return dtype == DType::f16 ? Units::half : Units::plain;
  if (is_half(dtype)) return sm == 90 ? Units::hopper : Units::half;
  return dtype == DType::f32 && allows_tf32 ? Units::tf32 : Units::plain;
}

int RowTiling::row_bytes(int features) const {
  const auto element = static_cast<int>(size_of(dtype));
  return units == Units::hopper ? round_up(features * element, 128) : round_up(features, 16) * element + 16;
}

std::optional<RowTiling> RowTiling::fitted(int sm, int passing_bytes, int own_bytes) const {
  const bool is_hopper = units == Units::hopper;
  const int alignment = is_hopper ? 1024 : 0;
  const int least_step = is_hopper ? 64 : 16;
  const int least_warps = is_hopper ? 4 : 1;
  for (RowTiling tiling = *this; tiling.warps >= least_warps;
       (tiling.step > least_step ? tiling.step : tiling.warps) /= 2) {
    tiling.shared_bytes = alignment + 2 * tiling.step * passing_bytes + tiling.block_rows() * own_bytes;
    if (tiling.shared_bytes <= most_shared_bytes(sm)) return tiling;
  }
  return std::nullopt;
}

std::string RowTiling::source(int access_bytes) const {
  return fmt::format(R"(#define UNITS_{}
#define OPERAND "{}"
using Element = {};
using Real = {};
constexpr int access_bytes = {}, warps = {}, resident = {}, slabs = {}, step = {};
{}{})",
                     std::array{"HOPPER", "HALF", "TF32", "PLAIN"}[static_cast<std::size_t>(units)],
                     to_string(dtype), storage_type(dtype), storage_type(compute_type(dtype)), access_bytes,
                     warps, resident, slabs, step, row_tiles_source,
                     units == Units::hopper ? row_products_hopper_source : row_products_source);
}

}  // namespace kiln::detail::cuda
