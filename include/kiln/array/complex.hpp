#pragma once

#include "kiln/array/forward.hpp"
#include "kiln/ops/complex.hpp"
#include "kiln/tensor/operators.hpp"

// Arithmetic, `exp`, `log`, `sqrt`, `pow`, the circular and hyperbolic functions, `abs`, `where`, `==`, sums,
// products of matrices, convolutions, views and indexing all take complex tensors. As in PyTorch, the
// gradient of a real loss with respect to `a + ib` is that of `a` plus `i` times that of `b`.
namespace kiln {
namespace detail {

AnyTensor from_parts(const AnyTensor& real, const AnyTensor& imag);
AnyTensor polar(const AnyTensor& abs, const AnyTensor& angle);
AnyTensor angle(const AnyTensor& x);
AnyTensor sgn(const AnyTensor& x);
AnyTensor isreal(const AnyTensor& x);
AnyTensor part_of(const AnyTensor& x, int part);
/// A number on the device of `beside`, and of its precision.
AnyTensor complex_number(const AnyTensor& beside, double real, double imaginary);

}  // namespace detail

/// `real + i * imag`, or the number with the magnitude `abs` at the `angle`. Both are f32 or f64, and
/// broadcast.
template <class B>
Tensor<B> complex(const Tensor<B>& real, const Tensor<B>& imag) {
  return detail::forward<B>(detail::from_parts, real, imag);
}
template <class B>
Tensor<B> polar(const Tensor<B>& abs, const Tensor<B>& angle) {
  return detail::forward<B>(detail::polar, abs, angle);
}

/// The real part. A real tensor is its own.
template <class B>
Tensor<B> real(const Tensor<B>& x) {
  return detail::forward<B>(detail::part_of, x, 0);
}

/// The imaginary part of a complex tensor.
template <class B>
Tensor<B> imag(const Tensor<B>& x) {
  return detail::forward<B>(detail::part_of, x, 1);
}

/// The complex conjugate. A real tensor is its own.
template <class B>
Tensor<B> conj(const Tensor<B>& x) {
  return detail::forward<B>(detail::conj, x);
}

/// The argument, from -pi to pi.
template <class B>
Tensor<B> angle(const Tensor<B>& x) {
  return detail::forward<B>(detail::angle, x);
}

/// `x / abs(x)`, and 0 at 0.
template <class B>
Tensor<B> sgn(const Tensor<B>& x) {
  return detail::forward<B>(detail::sgn, x);
}

/// Whether the imaginary part is zero.
template <class B>
Tensor<B> isreal(const Tensor<B>& x) {
  return detail::forward<B>(detail::isreal, x);
}

/// Between a complex tensor and a real one whose last axis holds the two parts.
template <class B>
Tensor<B> view_as_real(const Tensor<B>& x) {
  return detail::forward<B>(detail::view_as_real, x);
}
template <class B>
Tensor<B> view_as_complex(const Tensor<B>& x) {
  return detail::forward<B>(detail::view_as_complex, x);
}

// Arithmetic with a `std::complex`, which promotes as a number does.
#define KILN_DEFINE_OPERATOR(symbol)                                                   \
  template <class B, ComplexElement Z>                                                 \
  Tensor<B> operator symbol(const Tensor<B>& x, const Z & z) {                         \
    return x symbol detail::forward<B>(detail::complex_number, x, z.real(), z.imag()); \
  }                                                                                    \
  template <class B, ComplexElement Z>                                                 \
  Tensor<B> operator symbol(const Z & z, const Tensor<B>& x) {                         \
    return detail::forward<B>(detail::complex_number, x, z.real(), z.imag()) symbol x; \
  }
KILN_DEFINE_OPERATOR(+)
KILN_DEFINE_OPERATOR(-)
KILN_DEFINE_OPERATOR(*)
KILN_DEFINE_OPERATOR(/)
#undef KILN_DEFINE_OPERATOR

}  // namespace kiln
