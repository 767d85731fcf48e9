#include "kiln/array/complex.hpp"

#include "ops/complex.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {

AnyTensor from_parts(const AnyTensor& real, const AnyTensor& imag) {
  if (real.dtype() != imag.dtype() || (real.dtype() != DType::f32 && real.dtype() != DType::f64))
    fail("complex: expected two f32 or two f64 tensors, got {} and {}", real.dtype(), imag.dtype());
  if (&real.executor() != &imag.executor())
    fail("complex: expected all tensors on one device, got {} and {}", real.executor().name(),
         imag.executor().name());
  const Shape shape = shared_shape("complex", real.shape(), imag.shape());
  return Complex::make(distinct(expand(decode(real), shape)), distinct(expand(decode(imag), shape)));
}

AnyTensor polar(const AnyTensor& abs, const AnyTensor& angle) {
  return from_parts(abs * cos(angle), abs * sin(angle));
}

AnyTensor part_of(const AnyTensor& x, int part) {
  if (is_complex(x.dtype())) return distinct(Encoded::of(x).parts()[part]);
  if (part == 1) fail("imag: expected a complex dtype, got {}", x.dtype());
  return x;
}

AnyTensor angle(const AnyTensor& x) {
  return is_complex(x.dtype()) ? map(Fn::atan2, imaginary_part(x), real_part(x))
                               : map(Fn::atan2, 0.0, as_inexact(x) + 0.0);
}

AnyTensor sgn(const AnyTensor& x) {
  if (!is_complex(x.dtype())) return map(Fn::sign, x);
  const AnyTensor size = abs(x);
  return x / where(equal(size, 0), infinite, size);
}

AnyTensor isreal(const AnyTensor& x) {
  return is_complex(x.dtype()) ? equal(imaginary_part(x), 0)
                               : full(x.executor(), {x.shape(), DType::boolean}, true);
}

AnyTensor complex_number(const AnyTensor& beside, double real, double imaginary) {
  const TensorSpec part{{}, real_type(complex_type(beside.dtype()))};
  return Complex::make(full(beside.executor(), part, real), full(beside.executor(), part, imaginary));
}

}  // namespace kiln::detail
