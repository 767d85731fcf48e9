#pragma once

#include <optional>

#include "kiln/ops/descriptors.hpp"
#include "ops/fused_products.hpp"

namespace kiln::detail {

/// A product whose time on a GPU is that of reading its weight, and that has enough columns to fill the
/// device.
struct FewRows {
  /// Whether it is a plain `Matmul` or one of the two quantized products.
  static bool is_product(const ops::Op& op);
  /// Empty for any other op, and for a product whose sizes do not suit.
  static std::optional<FewRows> of(const ops::Op& op, Specs inputs);

  /// The most rows that any of them has.
  static constexpr std::int64_t most_rows = 8;

  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  FusedProducts::Form form;
  /// What the op does with the input after the weight's parts, if there is one: `add` or `mul`.
  std::optional<ir::Fn> last_step;
};

}  // namespace kiln::detail
