#include "functions/promotion.hpp"

#include <array>
#include <optional>

#include "ir/typing.hpp"

namespace kiln::detail {

DType promote(Fn fn, Operands operands) {
  std::array<std::optional<DType>, 3> by_priority;
  int position = 0;
  for (const Operand* operand : operands) {
    if (ir::is_condition(fn, position++)) continue;
    const DType dtype = operand->scalar ? default_dtype(*operand->scalar) : operand->tensor.dtype();
    std::optional<DType>& level = by_priority[operand->scalar ? 2 : operand->tensor.rank() == 0];
    level = level && level != dtype ? promote_types(*level, dtype) : dtype;
  }
  std::optional<DType> result;
  for (const std::optional<DType>& level : by_priority) {
    if (!level || (result && traits_of(*level).kind <= traits_of(*result).kind)) continue;
    result = result && is_floating(*result) ? complex_type(*result) : *level;
  }
  return *result;
}

}  // namespace kiln::detail
