#pragma once

#include <initializer_list>

#include "kiln/ir/device_program.hpp"
#include "kiln/ir/value.hpp"

namespace kiln {
namespace detail::kernel {

/// Applies `fn` after promoting the operands to one type that `fn` accepts.
kiln::ir::Value apply(ir::Fn fn, std::initializer_list<kiln::ir::Value> operands);

}  // namespace detail::kernel

// Each function has the results and the gradient of the tensor function of the same name.
namespace ir {

inline Value abs(const Value& a) { return detail::kernel::apply(Fn::abs, {a}); }
inline Value sign(const Value& a) { return detail::kernel::apply(Fn::sign, {a}); }
inline Value floor(const Value& a) { return detail::kernel::apply(Fn::floor, {a}); }
inline Value ceil(const Value& a) { return detail::kernel::apply(Fn::ceil, {a}); }
inline Value round(const Value& a) { return detail::kernel::apply(Fn::round, {a}); }
inline Value trunc(const Value& a) { return detail::kernel::apply(Fn::trunc, {a}); }
inline Value sqrt(const Value& a) { return detail::kernel::apply(Fn::sqrt, {a}); }
inline Value rsqrt(const Value& a) { return detail::kernel::apply(Fn::rsqrt, {a}); }
inline Value exp(const Value& a) { return detail::kernel::apply(Fn::exp, {a}); }
inline Value exp2(const Value& a) { return detail::kernel::apply(Fn::exp2, {a}); }
inline Value expm1(const Value& a) { return detail::kernel::apply(Fn::expm1, {a}); }
inline Value log(const Value& a) { return detail::kernel::apply(Fn::log, {a}); }
inline Value log2(const Value& a) { return detail::kernel::apply(Fn::log2, {a}); }
inline Value log10(const Value& a) { return detail::kernel::apply(Fn::log10, {a}); }
inline Value log1p(const Value& a) { return detail::kernel::apply(Fn::log1p, {a}); }
inline Value sin(const Value& a) { return detail::kernel::apply(Fn::sin, {a}); }
inline Value cos(const Value& a) { return detail::kernel::apply(Fn::cos, {a}); }
inline Value tan(const Value& a) { return detail::kernel::apply(Fn::tan, {a}); }
inline Value asin(const Value& a) { return detail::kernel::apply(Fn::asin, {a}); }
inline Value acos(const Value& a) { return detail::kernel::apply(Fn::acos, {a}); }
inline Value atan(const Value& a) { return detail::kernel::apply(Fn::atan, {a}); }
inline Value sinh(const Value& a) { return detail::kernel::apply(Fn::sinh, {a}); }
inline Value cosh(const Value& a) { return detail::kernel::apply(Fn::cosh, {a}); }
inline Value tanh(const Value& a) { return detail::kernel::apply(Fn::tanh, {a}); }
inline Value asinh(const Value& a) { return detail::kernel::apply(Fn::asinh, {a}); }
inline Value acosh(const Value& a) { return detail::kernel::apply(Fn::acosh, {a}); }
inline Value atanh(const Value& a) { return detail::kernel::apply(Fn::atanh, {a}); }
inline Value erf(const Value& a) { return detail::kernel::apply(Fn::erf, {a}); }
inline Value erfc(const Value& a) { return detail::kernel::apply(Fn::erfc, {a}); }
inline Value isnan(const Value& a) { return detail::kernel::apply(Fn::isnan, {a}); }
inline Value relu(const Value& a) { return detail::kernel::apply(Fn::relu, {a}); }
inline Value sigmoid(const Value& a) { return detail::kernel::apply(Fn::sigmoid, {a}); }
inline Value logsigmoid(const Value& a) { return detail::kernel::apply(Fn::logsigmoid, {a}); }
inline Value silu(const Value& a) { return detail::kernel::apply(Fn::silu, {a}); }
inline Value gelu(const Value& a) { return detail::kernel::apply(Fn::gelu, {a}); }

inline Value pow(const Value& a, const Value& b) { return detail::kernel::apply(Fn::pow, {a, b}); }
inline Value atan2(const Value& a, const Value& b) { return detail::kernel::apply(Fn::atan2, {a, b}); }
inline Value logaddexp(const Value& a, const Value& b) {
  return detail::kernel::apply(Fn::logaddexp, {a, b});
}
inline Value floor_divide(const Value& a, const Value& b) {
  return detail::kernel::apply(Fn::floor_divide, {a, b});
}
inline Value remainder(const Value& a, const Value& b) {
  return detail::kernel::apply(Fn::remainder, {a, b});
}
inline Value clamp(const Value& a, const Value& low, const Value& high) {
  return detail::kernel::apply(Fn::clamp, {a, low, high});
}
inline Value lerp(const Value& a, const Value& b, const Value& weight) {
  return detail::kernel::apply(Fn::lerp, {a, b, weight});
}

/// As `minimum` and `maximum` of tensors: NaN wins, and a tie shares the gradient.
inline Value min(const Value& a, const Value& b) { return detail::kernel::apply(Fn::minimum, {a, b}); }
inline Value max(const Value& a, const Value& b) { return detail::kernel::apply(Fn::maximum, {a, b}); }

/// `a * b + c`, rounded once except on a software Vulkan device. Nothing else is contracted.
inline Value fma(const Value& a, const Value& b, const Value& c) {
  return detail::kernel::apply(Fn::fma, {a, b, c});
}

}  // namespace ir
}  // namespace kiln
