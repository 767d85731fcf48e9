#pragma once

#include <cstdint>
#include <optional>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/operators.hpp"

// Special functions, element by element.
namespace kiln {
namespace detail {

AnyTensor lgamma(const AnyTensor& x);
AnyTensor digamma(const AnyTensor& x);
AnyTensor polygamma(std::int64_t n, const AnyTensor& x);
AnyTensor mvlgamma(const AnyTensor& x, std::int64_t p);
AnyTensor erfinv(const AnyTensor& x);
AnyTensor i0(const AnyTensor& x);
AnyTensor sinc(const AnyTensor& x);
AnyTensor logit(const AnyTensor& x, std::optional<double> eps);
AnyTensor xlogy(const Operand& x, const Operand& y);

}  // namespace detail

/// The logarithm of the magnitude of the gamma function, and its derivative.
template <class B>
Tensor<B> lgamma(const Tensor<B>& x) {
  return detail::forward<B>(detail::lgamma, x);
}
template <class B>
Tensor<B> digamma(const Tensor<B>& x) {
  return detail::forward<B>(detail::digamma, x);
}

/// The `n`-th derivative of `digamma`. For a negative x, `n` is at most 1.
template <class B>
Tensor<B> polygamma(std::int64_t n, const Tensor<B>& x) {
  return detail::forward<B>(detail::polygamma, n, x);
}

/// The logarithm of the multivariate gamma function of dimension `p`.
template <class B>
Tensor<B> mvlgamma(const Tensor<B>& x, std::int64_t p) {
  return detail::forward<B>(detail::mvlgamma, x, p);
}

/// The inverse of `erf`.
template <class B>
Tensor<B> erfinv(const Tensor<B>& x) {
  return detail::forward<B>(detail::erfinv, x);
}

/// The modified Bessel function of the first kind and of order 0.
template <class B>
Tensor<B> i0(const Tensor<B>& x) {
  return detail::forward<B>(detail::i0, x);
}

/// `sin(pi x) / (pi x)`, and 1 at 0.
template <class B>
Tensor<B> sinc(const Tensor<B>& x) {
  return detail::forward<B>(detail::sinc, x);
}

/// The inverse of `sigmoid`, after x is clamped to `eps` and `1 - eps` if that is given.
template <class B>
Tensor<B> logit(const Tensor<B>& x, std::optional<double> eps = {}) {
  return detail::forward<B>(detail::logit, x, eps);
}

/// `x * log(y)`, and 0 where x is 0 and y is not NaN.
template <class X, class Y>
detail::TensorOf<X, Y> xlogy(const X& x, const Y& y) {
  return detail::forward<detail::OperandsBackend<X, Y>>(detail::xlogy, x, y);
}

}  // namespace kiln
