#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "kiln/ops/functions.hpp"

// Operators on erased tensors, so that definitions and gradient rules read as formulas.
namespace kiln::detail {

template <class A, class B>
concept HasAnyTensor =
    std::same_as<std::remove_cvref_t<A>, AnyTensor> || std::same_as<std::remove_cvref_t<B>, AnyTensor>;

#define KILN_DEFINE_OPERATOR(symbol, fn)                        \
  template <class A, class B>                                   \
    requires HasAnyTensor<A, B>                                 \
  AnyTensor operator symbol(A&& a, B&& b) {                     \
    return map(Fn::fn, std::forward<A>(a), std::forward<B>(b)); \
  }
KILN_DEFINE_OPERATOR(+, add)
KILN_DEFINE_OPERATOR(-, sub)
KILN_DEFINE_OPERATOR(*, mul)
KILN_DEFINE_OPERATOR(/, div)
#undef KILN_DEFINE_OPERATOR

inline AnyTensor operator-(AnyTensor x) { return map(Fn::neg, std::move(x)); }
inline AnyTensor equal(AnyTensor a, Operand b) { return map(Fn::eq, std::move(a), std::move(b)); }
inline AnyTensor square(const AnyTensor& x) { return x * x; }
inline AnyTensor exp(AnyTensor x) { return map(Fn::exp, std::move(x)); }
inline AnyTensor log(AnyTensor x) { return map(Fn::log, std::move(x)); }
inline AnyTensor sqrt(AnyTensor x) { return map(Fn::sqrt, std::move(x)); }

/// x in its compute type, so that a formula over a half tensor rounds once, at its end.
inline AnyTensor widen(AnyTensor x) {
  const DType wide = compute_type(x.dtype());
  return cast(std::move(x), wide);
}

/// Runs `op`, in f32 for half types. The op adds in place, and a bf16 sum of ones would stall at 256.
inline AnyTensor accumulate(const ops::ScatterAdd& op, AnyTensor x, AnyTensor index, AnyTensor source) {
  const DType dtype = x.dtype();
  if (is_half(dtype) && source.dtype() == dtype) {
    x = widen(std::move(x));
    source = widen(std::move(source));
  }
  return cast(run(op, std::move(x), std::move(index), std::move(source)), dtype);
}

}  // namespace kiln::detail
