#include "kiln/array/numbers.hpp"

#include <utility>

#include "array/operands.hpp"
#include "functions/promotion.hpp"
#include "ops/encoded.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// `x * 2^exponent` in two steps, since the power alone may be out of range where the product is not.
AnyTensor scaled(const AnyTensor& x, const AnyTensor& exponent) {
  const AnyTensor half = floor(stop_gradient(exponent) * 0.5);
  return x * map(Fn::exp2, half) * map(Fn::exp2, exponent - half);
}

}  // namespace

DType promoted_type(Operand x, Operand y) { return promote(Fn::add, {&x, &y}); }

AnyTensor hypot(const Operand& x, const Operand& y) {
  const auto [a, b] = promoted_pair(x, y);
  return cast(magnitude(widen(a), widen(b)), a.dtype());
}

AnyTensor copysign(const Operand& x, const Operand& y) {
  const auto [a, b] = promoted_pair(x, y);
  return map(Fn::copysign, a, b);
}

AnyTensor signbit(const AnyTensor& x) { return has_minus_sign(x); }

AnyTensor number_among(const Operand& x, const Operand& y, bool largest) {
  const auto [a, b] = promoted_pair(x, y, false);
  return where(map(largest ? Fn::ge : Fn::le, a, b) | isnan(b), a, b);
}

// Adding a little more than half a unit in the last place rounds to the neighbour (Rump et al., 2009).
AnyTensor nextafter(const Operand& x, const Operand& y) {
  const auto [given, target] = promoted_pair(x, y);
  require_floating("nextafter", given);
  const DType dtype = given.dtype();
  const double eps = epsilon_of(dtype);
  const double least = tiny_of(dtype) * eps;
  const AnyTensor from = widen(stop_gradient(given));
  const AnyTensor to = widen(stop_gradient(target));
  const AnyTensor direction = cast(to > from, from.dtype()) - cast(to < from, from.dtype());
  // A small number is scaled up, so that its step does not underflow.
  const AnyTensor scale =
      where(abs(from) < tiny_of(dtype) / (eps * eps), full_like(from, 1 / eps / eps, Shape()), 1);
  const AnyTensor step = maximum(abs(from * scale) * (eps / 2 * (1 + eps)), scale * least);
  const AnyTensor next =
      where(isinf(from), map(Fn::sign, from) * largest_of(dtype), (from * scale + direction * step) / scale);
  return cast(where(equal(direction, 0), where(isnan(from), from, to), next), dtype);
}

AnyTensor ldexp(const AnyTensor& x, const Operand& exponent) {
  const auto [a, power] = promoted_pair(x, exponent);
  return cast(scaled(widen(a), widen(power)), a.dtype());
}

std::array<AnyTensor, 2> frexp(const AnyTensor& x) {
  require_floating("frexp", x);
  const AnyTensor wide = widen(x);
  const AnyTensor size = abs(stop_gradient(wide));
  const AnyTensor is_plain = (size > 0) & (size < infinite);
  const AnyTensor guess = floor(map(Fn::log2, size)) + 1;
  // The logarithm may round across a power of two.
  const AnyTensor left = scaled(size, -guess);
  const AnyTensor exponent = where(is_plain, guess + (left >= 1) - cast(left < 0.5, size.dtype()), 0);
  return {cast(scaled(wide, -exponent), x.dtype()), cast(exponent, DType::i32)};
}

AnyTensor heaviside(const AnyTensor& x, const Operand& values) {
  return where(equal(x, 0), as_tensor(values, x.executor(), x.dtype()), cast(x > 0, x.dtype()));
}

AnyTensor frac(const AnyTensor& x) {
  require_floating("frac", x);
  return x - map(Fn::trunc, x);
}

AnyTensor nan_to_num(const AnyTensor& x, double nan, std::optional<double> posinf,
                     std::optional<double> neginf) {
  if (is_complex(x.dtype()))
    return Encoded::of(x).with_each_part(
        [&](const AnyTensor& part) { return nan_to_num(part, nan, posinf, neginf); });
  if (!is_floating(x.dtype())) return x;
  const double largest = largest_of(x.dtype());
  if (!posinf && !neginf) return where(isnan(x), nan, clamp(x, -largest, largest));
  return where(isnan(x), nan,
               where(equal(x, infinite), posinf.value_or(largest),
                     where(equal(x, -infinite), neginf.value_or(-largest), x)));
}

AnyTensor gcd(const Operand& x, const Operand& y) {
  const auto [first, second] = promoted_pair(x, y, false);
  if (is_inexact(first.dtype())) fail("gcd: expected integers, got {}", first.dtype());
  // Euclid's algorithm takes fewer than 1.5 steps for each bit.
  AnyTensor a = abs(first);
  AnyTensor b = abs(second);
  for (int step = 0; 2 * step < 3 * traits_of(first.dtype()).digits + 4; ++step) {
    const AnyTensor is_done = equal(b, 0);
    a = where(is_done, a, std::exchange(b, where(is_done, b, map(Fn::fmod, a, b))));
  }
  return a;
}

AnyTensor lcm(const Operand& x, const Operand& y) {
  const auto [a, b] = promoted_pair(x, y, false);
  return abs(map(Fn::trunc_divide, a, gcd(a, b)) * b);
}

AnyTensor isclose(const AnyTensor& x, const AnyTensor& y, const CloseOptions& options) {
  if (!(options.rtol >= 0 && options.atol >= 0))
    fail("isclose: expected tolerances that are not negative, got {} and {}", options.rtol, options.atol);
  const auto [a, b] = promoted_pair(x, y);
  const AnyTensor distance = abs(widen(a) - widen(b));
  const AnyTensor is_close =
      equal(x, y) | (isfinite(distance) & (distance <= abs(widen(b)) * options.rtol + options.atol));
  return options.equal_nan ? is_close | (isnan(a) & isnan(b)) : is_close;
}

}  // namespace kiln::detail

namespace kiln {

using namespace detail;

FloatInfo finfo(DType dtype) {
  const DType real = real_type(dtype);
  if (!is_floating(real)) fail("finfo: expected a floating dtype, got {}", dtype);
  return {static_cast<int>(8 * size_of(real)), epsilon_of(real), -largest_of(real), largest_of(real),
          tiny_of(real)};
}

IntegerInfo iinfo(DType dtype) {
  const DTypeTraits& traits = traits_of(dtype);
  if (traits.kind != DTypeTraits::Kind::integer) fail("iinfo: expected an integer dtype, got {}", dtype);
  const auto max = static_cast<std::int64_t>((std::uint64_t{1} << traits.digits) - 1);
  return {static_cast<int>(8 * traits.bytes), traits.is_signed ? -max - 1 : 0, max};
}

bool can_cast(DType from, DType to) { return traits_of(from).kind <= traits_of(to).kind; }

}  // namespace kiln
