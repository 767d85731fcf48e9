#pragma once

#include <optional>
#include <span>

#include "kiln/core/dtype.hpp"
#include "kiln/ir/functions.hpp"

namespace kiln::detail::ir {

/// Whether operand `position` of `fn` is a bool whatever the other operands' type.
constexpr bool is_condition(Fn fn, int position) { return fn == Fn::where && position == 0; }

constexpr bool takes(Fn fn, DType dtype) {
  return is_floating(dtype) ? info(fn).takes_reals() : info(fn).takes_integers();
}

/// The result type of `fn` on operands of these compute types, or nothing if it does not accept them.
inline std::optional<DType> result_type(Fn fn, std::span<const DType> operands) {
  if (std::ssize(operands) != info(fn).operands || !takes(fn, operands.back())) return std::nullopt;
  for (int position = 0; position < std::ssize(operands); ++position) {
    if (operands[position] != (is_condition(fn, position) ? DType::boolean : operands.back()))
      return std::nullopt;
  }
  return info(fn).is_predicate() ? DType::boolean : operands.back();
}

}  // namespace kiln::detail::ir
