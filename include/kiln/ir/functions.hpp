#pragma once

#include <cstdint>
#include <string_view>

// The scalar functions that every kernel is made of, one to a row:
//
//   X(name, operands, result, formula for reals, formula for integers and bools)
//
// A formula is a C expression over the operands `a`, `b` and `c`, all of the compute type `T`; only the
// condition of `where` is a bool. The CPU compiles the formulas into its loops and the GPUs print them into
// their kernels, so a formula must also be GLSL: it converts between bools and numbers only explicitly, has
// no
// `%`, no integer `/` and no shift, and its literals are exact in a float. Other constants, such as those of
// `gelu_tanh`, are operands. It may call C's math functions and the helpers that each device defines:
//
//   unsigned_div(a, b)  a / b for a >= 0 and b > 0; any value, but no trap, otherwise
//   signed_div(a, b)    a / b, truncated; 0 if b is 0, and -a, which wraps, if b is -1
//   shift_left(a, b)    a << b; 0 if b is negative or not below the type's bits
//   shift_right(a, b)   a >> b; the sign, 0 or -1, for such a b
//   integer_pow(a, b)   a to the power of b, wrapping; truncated for a negative b, and then 0 if a is 0
//   philox(a, b, c)     word `c` (0 to 3) of Philox4x32-10 with key `a` and counter `b`
//
// `result` is `same` for a `T` and `truth` for a bool. `undefined` marks types that a function does not take.
// clang-format off
#define KILN_DETAIL_FUNCTIONS(X)                                                                            \
  X(copy,         1, same,  a,                                a)                                            \
  X(neg,          1, same,  -a,                               -a)                                           \
  X(abs,          1, same,  fabs(a),                          a < T(0) ? T(-a) : a)                         \
  X(sign,         1, same,  T(a > T(0)) - T(a < T(0)),        T(a > T(0)) - T(a < T(0)))                    \
  X(floor,        1, same,  floor(a),                         a)                                            \
  X(ceil,         1, same,  ceil(a),                          a)                                            \
  X(round,        1, same,  rint(a),                          a)                                            \
  X(trunc,        1, same,  trunc(a),                         a)                                            \
  X(sqrt,         1, same,  sqrt(a),                          undefined)                                    \
  X(rsqrt,        1, same,  T(1) / sqrt(a),                   undefined)                                    \
  X(exp,          1, same,  exp(a),                           undefined)                                    \
  X(exp2,         1, same,  exp2(a),                          undefined)                                    \
  X(expm1,        1, same,  expm1(a),                         undefined)                                    \
  X(log,          1, same,  log(a),                           undefined)                                    \
  X(log2,         1, same,  log2(a),                          undefined)                                    \
  X(log10,        1, same,  log10(a),                         undefined)                                    \
  X(log1p,        1, same,  log1p(a),                         undefined)                                    \
  X(sin,          1, same,  sin(a),                           undefined)                                    \
  X(cos,          1, same,  cos(a),                           undefined)                                    \
  X(tan,          1, same,  tan(a),                           undefined)                                    \
  X(asin,         1, same,  asin(a),                          undefined)                                    \
  X(acos,         1, same,  acos(a),                          undefined)                                    \
  X(atan,         1, same,  atan(a),                          undefined)                                    \
  X(sinh,         1, same,  sinh(a),                          undefined)                                    \
  X(cosh,         1, same,  cosh(a),                          undefined)                                    \
  X(tanh,         1, same,  tanh(a),                          undefined)                                    \
  X(asinh,        1, same,  asinh(a),                         undefined)                                    \
  X(acosh,        1, same,  acosh(a),                         undefined)                                    \
  X(atanh,        1, same,  atanh(a),                         undefined)                                    \
  X(erf,          1, same,  erf(a),                           undefined)                                    \
  X(erfc,         1, same,  erfc(a),                          undefined)                                    \
  X(isnan,        1, truth, a != a,                           false)                                        \
  X(logical_not,  1, truth, a == T(0),                        a == T(0))                                    \
  X(add,          2, same,  a + b,                            a + b)                                        \
  X(sub,          2, same,  a - b,                            a - b)                                        \
  X(mul,          2, same,  a * b,                            a * b)                                        \
  X(div,          2, same,  a / b,                            undefined)                                    \
  X(trunc_divide, 2, same,  trunc(a / b),                     signed_div(a, b))                             \
  X(floor_divide, 2, same,  b == T(0) ? a / b : copysign(rint((a - fmod(a, b)) / b) -                       \
                                T(fmod(a, b) != T(0) && (a < T(0)) != (b < T(0))), a / b),                  \
                            signed_div(a, b) - T(b != T(0) && signed_div(a, b) * b != a &&                  \
                                (a < T(0)) != (b < T(0))))                                                  \
  X(fmod,         2, same,  fmod(a, b),                       a - signed_div(a, b) * b)                     \
  X(remainder,    2, same,  fmod(a, b) != T(0) && (a < T(0)) != (b < T(0)) ? fmod(a, b) + b : fmod(a, b),   \
                            a - signed_div(a, b) * b +                                                      \
                                (signed_div(a, b) * b != a && (a < T(0)) != (b < T(0)) ? b : T(0)))         \
  X(pow,          2, same,  pow(a, b),                        integer_pow(a, b))                            \
  X(atan2,        2, same,  atan2(a, b),                      undefined)                                    \
  X(logaddexp,    2, same,  (a > b ? a : b) + log1p(exp(a == b ? T(0) : -fabs(a - b))), undefined)          \
  X(maximum,      2, same,  a > b || a != a ? a : b,          a > b ? a : b)                                \
  X(minimum,      2, same,  a < b || a != a ? a : b,          a < b ? a : b)                                \
  X(clamp,        3, same,  a > c || b > c || c != c ? (a != a || b != b ? a + b : c) :                     \
                                a < b || b != b ? b : a,                                                    \
                            a > c || b > c ? c : a < b ? b : a)                                             \
  X(lerp,         3, same,  fabs(c) < T(0.5) ? a + c * (b - a) : b - (b - a) * (T(1) - c), undefined)       \
  X(eq,           2, truth, a == b,                           a == b)                                       \
  X(ne,           2, truth, a != b,                           a != b)                                       \
  X(lt,           2, truth, a < b,                            a < b)                                        \
  X(le,           2, truth, a <= b,                           a <= b)                                       \
  X(gt,           2, truth, a > b,                            a > b)                                        \
  X(ge,           2, truth, a >= b,                           a >= b)                                       \
  X(bitwise_and,  2, same,  undefined,                        a & b)                                        \
  X(bitwise_or,   2, same,  undefined,                        a | b)                                        \
  X(bitwise_xor,  2, same,  undefined,                        a ^ b)                                        \
  X(shift_left,   2, same,  undefined,                        shift_left(a, b))                             \
  X(shift_right,  2, same,  undefined,                        shift_right(a, b))                            \
  X(relu,         1, same,  a < T(0) ? T(0) : a,              a < T(0) ? T(0) : a)                          \
  X(leaky_relu,   2, same,  a > T(0) ? a : a * b,             undefined)                                    \
  X(hardtanh,     3, same,  a < b ? b : a > c ? c : a,        a < b ? b : a > c ? c : a)                    \
  X(sigmoid,      1, same,  T(1) / (T(1) + exp(-a)),          undefined)                                    \
  X(logsigmoid,   1, same,  (a < T(0) ? a : T(0)) - log1p(exp(-fabs(a))), undefined)                        \
  X(hardsigmoid,  1, same,  a <= T(-3) ? T(0) : a >= T(3) ? T(1) : (a + T(3)) / T(6), undefined)            \
  X(hardswish,    1, same,  a * (a <= T(-3) ? T(0) : a >= T(3) ? T(1) : (a + T(3)) / T(6)), undefined)      \
  X(silu,         1, same,  a / (T(1) + exp(-a)),             undefined)                                    \
  X(mish,         1, same,  a * tanh(log1p(exp(a))),          undefined)                                    \
  X(gelu,         1, same,  T(0.5) * a * (T(1) + erf(a * sqrt(T(0.5)))), undefined)                         \
  X(gelu_tanh,    3, same,  T(0.5) * a * (T(1) + tanh(a * (b + c * a * a))), undefined)                     \
  X(elu,          3, same,  a > T(0) ? a : b * expm1(a * c),  undefined)                                    \
  X(softplus,     3, same,  a * b > c ? a : log1p(exp(a * b)) / b, undefined)                               \
  X(index_div,    2, same,  undefined,                        unsigned_div(a, b))                           \
  X(where,        3, same,  a ? b : c,                        a ? b : c)                                    \
  X(philox,       3, same,  undefined,                        philox(a, b, c))                              \
  X(fma,          3, same,  fma(a, b, c),                     a * b + c)
// clang-format on

namespace kiln::detail::ir {

/// A scalar function: a row of the table above.
enum class Fn : std::uint8_t {
#define KILN_DETAIL_ENUMERATOR(name, ...) name,
  KILN_DETAIL_FUNCTIONS(KILN_DETAIL_ENUMERATOR)
#undef KILN_DETAIL_ENUMERATOR
};

struct FnInfo {
  enum class Result : std::uint8_t { same, truth };

  std::string_view name;
  int operands;
  Result result;
  std::string_view real_formula;
  std::string_view integer_formula;

  constexpr bool is_predicate() const { return result == Result::truth; }
  constexpr bool takes_reals() const { return real_formula != "undefined"; }
  constexpr bool takes_integers() const { return integer_formula != "undefined"; }
};

inline constexpr FnInfo function_table[] = {
#define KILN_DETAIL_ROW(name, operands, result, real, integer) \
  {#name, operands, FnInfo::Result::result, #real, #integer},
    KILN_DETAIL_FUNCTIONS(KILN_DETAIL_ROW)
#undef KILN_DETAIL_ROW
};

inline constexpr int function_count = sizeof(function_table) / sizeof(FnInfo);

constexpr const FnInfo& info(Fn fn) { return function_table[static_cast<int>(fn)]; }

}  // namespace kiln::detail::ir
