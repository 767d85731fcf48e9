#pragma once

#include <cstdint>
#include <optional>

#include "kiln/ops/functions.hpp"

// The compiled bodies of the element-wise functions that are more than one `map`.
namespace kiln::detail {

AnyTensor map(Fn fn, Operand a, Operand b, Operand c);
/// `fn(a, alpha * b)`.
AnyTensor combine_scaled(Fn fn, Operand a, Operand b, Scalar alpha);
/// Applies a bitwise `fn` to `a != 0` and `b != 0`.
AnyTensor logical(Fn fn, Operand a, Operand b);
AnyTensor bitwise_not(AnyTensor x);
AnyTensor isinf(AnyTensor x);
AnyTensor isfinite(AnyTensor x);
AnyTensor masked_fill(AnyTensor x, AnyTensor mask, Operand value);
AnyTensor clamp(AnyTensor x, std::optional<Operand> min, std::optional<Operand> max);
AnyTensor round(AnyTensor x, int decimals);
AnyTensor pow(Operand base, Operand exponent);

AnyTensor hardtanh(AnyTensor x, Scalar min, Scalar max);
AnyTensor prelu(AnyTensor x, AnyTensor weight);
AnyTensor celu(AnyTensor x, double alpha);
AnyTensor selu(AnyTensor x);
AnyTensor gelu(AnyTensor x, bool by_tanh);
AnyTensor softsign(AnyTensor x);
AnyTensor glu(AnyTensor x, std::int64_t dim);

}  // namespace kiln::detail
