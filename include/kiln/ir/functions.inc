// The scalar functions that every kernel is made of. The includer defines the macro of a row:
//
//   KILN_ROW(name, operands, result, formula for reals, formula for integers and bools)
//
// A formula is a C expression over the operands `a`, `b` and `c`, all of the compute type `T`; only the
// condition of `where` is a bool. The CPU compiles the formulas into its loops and the GPUs print them into
// their kernels, so a formula must also be GLSL: it converts between bools and numbers only explicitly, has
// no `%`, no integer `/` and no shift, and its literals are exact in a float. Other constants, such as those
// of `gelu_tanh`, are operands. It may call C's math functions and the helpers that each device defines:
//
//   unsigned_div(a, b)  a / b for a >= 0 and b > 0; any value, but no trap, otherwise
//   signed_div(a, b)    a / b, truncated; 0 if b is 0, and -a, which wraps, if b is -1
//   shift_left(a, b)    a << b; 0 if b is negative or not below the type's bits
//   shift_right(a, b)   a >> b; the sign, 0 or -1, for such a b
//   integer_pow(a, b)   a to the power of b, wrapping; truncated for a negative b, and then 0 if a is 0
//   philox(a, b, c)     word `c` (0 to 3) of Philox4x32-10 with key `a` and counter `b`
//
// `result` is `same` for a `T` and `truth` for a bool. `undefined` marks types that a function does not take.

KILN_ROW(copy,         1, same,  a,                                a)
KILN_ROW(neg,          1, same,  -a,                               -a)
KILN_ROW(abs,          1, same,  fabs(a),                          a < T(0) ? T(-a) : a)
KILN_ROW(sign,         1, same,  T(a > T(0)) - T(a < T(0)),        T(a > T(0)) - T(a < T(0)))
KILN_ROW(floor,        1, same,  floor(a),                         a)
KILN_ROW(ceil,         1, same,  ceil(a),                          a)
KILN_ROW(round,        1, same,  rint(a),                          a)
KILN_ROW(trunc,        1, same,  trunc(a),                         a)
KILN_ROW(sqrt,         1, same,  sqrt(a),                          undefined)
KILN_ROW(rsqrt,        1, same,  T(1) / sqrt(a),                   undefined)
KILN_ROW(exp,          1, same,  exp(a),                           undefined)
KILN_ROW(exp2,         1, same,  exp2(a),                          undefined)
KILN_ROW(expm1,        1, same,  expm1(a),                         undefined)
KILN_ROW(log,          1, same,  log(a),                           undefined)
KILN_ROW(log2,         1, same,  log2(a),                          undefined)
KILN_ROW(log10,        1, same,  log10(a),                         undefined)
KILN_ROW(log1p,        1, same,  log1p(a),                         undefined)
KILN_ROW(sin,          1, same,  sin(a),                           undefined)
KILN_ROW(cos,          1, same,  cos(a),                           undefined)
KILN_ROW(tan,          1, same,  tan(a),                           undefined)
KILN_ROW(asin,         1, same,  asin(a),                          undefined)
KILN_ROW(acos,         1, same,  acos(a),                          undefined)
KILN_ROW(atan,         1, same,  atan(a),                          undefined)
KILN_ROW(sinh,         1, same,  sinh(a),                          undefined)
KILN_ROW(cosh,         1, same,  cosh(a),                          undefined)
KILN_ROW(tanh,         1, same,  tanh(a),                          undefined)
KILN_ROW(asinh,        1, same,  asinh(a),                         undefined)
KILN_ROW(acosh,        1, same,  acosh(a),                         undefined)
KILN_ROW(atanh,        1, same,  atanh(a),                         undefined)
KILN_ROW(erf,          1, same,  erf(a),                           undefined)
KILN_ROW(erfc,         1, same,  erfc(a),                          undefined)
KILN_ROW(isnan,        1, truth, a != a,                           false)
KILN_ROW(logical_not,  1, truth, a == T(0),                        a == T(0))
KILN_ROW(add,          2, same,  a + b,                            a + b)
KILN_ROW(sub,          2, same,  a - b,                            a - b)
KILN_ROW(mul,          2, same,  a * b,                            a * b)
KILN_ROW(div,          2, same,  a / b,                            undefined)
KILN_ROW(trunc_divide, 2, same,  trunc(a / b),                     signed_div(a, b))
KILN_ROW(floor_divide, 2, same,  b == T(0) ? a / b : copysign(rint((a - fmod(a, b)) / b) -
                                     ((b < T(0) ? -fmod(a, b) : fmod(a, b)) < T(0) ? T(1) : T(0)), a / b),
                                 signed_div(a, b) - T(b != T(0) && signed_div(a, b) * b != a &&
                                     (a < T(0)) != (b < T(0))))
KILN_ROW(fmod,         2, same,  fmod(a, b),                       a - signed_div(a, b) * b)
KILN_ROW(remainder,    2, same,  fmod(a, b) != T(0) && (a < T(0)) != (b < T(0)) ? fmod(a, b) + b : fmod(a, b),
                                 a - signed_div(a, b) * b +
                                     (signed_div(a, b) * b != a && (a < T(0)) != (b < T(0)) ? b : T(0)))
KILN_ROW(pow,          2, same,  pow(a, b),                        integer_pow(a, b))
KILN_ROW(copysign,     2, same,  copysign(a, b != b ? T(1) : b),   undefined)
KILN_ROW(atan2,        2, same,  atan2(a, b),                      undefined)
KILN_ROW(logaddexp,    2, same,  (a > b ? a : b) + log1p(exp(a == b ? T(0) : -fabs(a - b))), undefined)
KILN_ROW(maximum,      2, same,  a > b || a != a ? a : b,          a > b ? a : b)
KILN_ROW(minimum,      2, same,  a < b || a != a ? a : b,          a < b ? a : b)
KILN_ROW(clamp,        3, same,  (a < b || b != b ? b : a) > c || c != c ? c : a < b || b != b ? b : a,
                                 a > c || b > c ? c : a < b ? b : a)
KILN_ROW(lerp,         3, same,  fabs(c) < T(0.5) ? a + c * (b - a) : b - (b - a) * (T(1) - c), undefined)
KILN_ROW(eq,           2, truth, a == b,                           a == b)
KILN_ROW(ne,           2, truth, a != b,                           a != b)
KILN_ROW(lt,           2, truth, a < b,                            a < b)
KILN_ROW(le,           2, truth, a <= b,                           a <= b)
KILN_ROW(gt,           2, truth, a > b,                            a > b)
KILN_ROW(ge,           2, truth, a >= b,                           a >= b)
KILN_ROW(bitwise_and,  2, same,  undefined,                        a & b)
KILN_ROW(bitwise_or,   2, same,  undefined,                        a | b)
KILN_ROW(bitwise_xor,  2, same,  undefined,                        a ^ b)
KILN_ROW(shift_left,   2, same,  undefined,                        shift_left(a, b))
KILN_ROW(shift_right,  2, same,  undefined,                        shift_right(a, b))
KILN_ROW(relu,         1, same,  a < T(0) ? T(0) : a,              a < T(0) ? T(0) : a)
KILN_ROW(leaky_relu,   2, same,  a > T(0) ? a : a * b,             undefined)
KILN_ROW(hardtanh,     3, same,  a < b ? b : a > c ? c : a,        a < b ? b : a > c ? c : a)
KILN_ROW(sigmoid,      1, same,  T(1) / (T(1) + exp(-a)),          undefined)
KILN_ROW(logsigmoid,   1, same,  (a < T(0) ? a : T(0)) - log1p(exp(-fabs(a))), undefined)
KILN_ROW(hardsigmoid,  1, same,  a <= T(-3) ? T(0) : a >= T(3) ? T(1) : (a + T(3)) / T(6), undefined)
KILN_ROW(hardswish,    1, same,  a * (a <= T(-3) ? T(0) : a >= T(3) ? T(1) : (a + T(3)) / T(6)), undefined)
KILN_ROW(silu,         1, same,  a / (T(1) + exp(-a)),             undefined)
KILN_ROW(mish,         1, same,  a * tanh(log1p(exp(a))),          undefined)
KILN_ROW(gelu,         1, same,  T(0.5) * a * (T(1) + erf(a * sqrt(T(0.5)))), undefined)
KILN_ROW(gelu_tanh,    3, same,  T(0.5) * a * (T(1) + tanh(a * (b + c * a * a))), undefined)
KILN_ROW(gelu_tanh_slope, 3, same,
         (T(1) / (T(1) + exp(T(-2) * a * (b + c * a * a)))) +
         (T(1) / (T(1) + exp(T(-2) * a * (b + c * a * a)))) *
         (T(1) - (T(1) / (T(1) + exp(T(-2) * a * (b + c * a * a))))) * a * (T(2) * b + T(6) * c * a * a), undefined)
KILN_ROW(elu,          3, same,  a > T(0) ? a : b * expm1(a * c),  undefined)
KILN_ROW(softplus,     3, same,  a * b > c ? a : log1p(exp(a * b)) / b, undefined)
KILN_ROW(index_div,    2, same,  undefined,                        unsigned_div(a, b))
KILN_ROW(where,        3, same,  a ? b : c,                        a ? b : c)
KILN_ROW(philox,       3, same,  undefined,                        philox(a, b, c))
KILN_ROW(fma,          3, same,  fma(a, b, c),                     a * b + c)
KILN_ROW(masked_mul,   3, same,  c > T(0) ? a * b : T(0),          undefined)
