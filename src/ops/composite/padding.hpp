#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>

#include "kiln/ops/nn_options.hpp"
#include "ops/composite/primitive.hpp"

namespace kiln::detail {

/// The parameters of `KnownPrimitive::pad`.
struct Padding {
  static constexpr int most_axes = 3;

  static Padding of(const ops::Primitive& op) {
    Padding padding{{static_cast<PadMode>(op.parameters[0]), std::bit_cast<double>(op.parameters[1])}};
    std::ranges::copy(std::span(op.parameters).subspan(2), padding.amounts.begin());
    return padding;
  }

  ops::Primitive as_op(const PrimitiveRules& rules) const {
    ops::Primitive op{&rules,
                      {static_cast<std::int64_t>(options.mode), std::bit_cast<std::int64_t>(options.value)}};
    std::ranges::copy(amounts, op.parameters.begin() + 2);
    return op;
  }

  /// The amounts before and after an axis, which is counted from the end.
  std::pair<std::int64_t, std::int64_t> margins(int axis) const {
    if (axis < -most_axes) return {};
    return {amounts[-2 * axis - 2], amounts[-2 * axis - 1]};
  }

  PadOptions options;
  /// They start with the last axis. None is negative, or more than its axis can give in the mode.
  std::array<std::int64_t, std::size_t{2} * most_axes> amounts = {};
};

}  // namespace kiln::detail
