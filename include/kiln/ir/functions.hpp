#pragma once

#include <cstdint>
#include <string_view>

// The scalar functions that every kernel is made of, one to a row:
//
//   X(name, operands, result, formula for reals, formula for integers and bools)
//
// A formula is a C expression over the operands `a`, `b` and `c`, all of the compute type `T`; only the
// condition of `where` is a bool. The CPU compiles the formulas into its loops and the GPUs print them into
// their kernels. They may call C's math functions and the two helpers that each device defines:
//
//   unsigned_div(a, b)  a / b for a >= 0 and b > 0; any value, but no trap, otherwise
//   philox(a, b, c)     word `c` (0 to 3) of Philox4x32-10 with key `a` and counter `b`
//
// `result` is `same` for a `T` and `truth` for a bool. `undefined` marks types that a function does not take.
// clang-format off
#define KILN_DETAIL_FUNCTIONS(X)                                                                      \
  X(copy,        1, same,  a,                                a)                                       \
  X(neg,         1, same,  -a,                               -a)                                      \
  X(abs,         1, same,  fabs(a),                          a < T(0) ? T(-a) : a)                    \
  X(sign,        1, same,  T(a > T(0)) - T(a < T(0)),        T(a > T(0)) - T(a < T(0)))               \
  X(relu,        1, same,  a < T(0) ? T(0) : a,              a < T(0) ? T(0) : a)                     \
  X(floor,       1, same,  floor(a),                         a)                                       \
  X(ceil,        1, same,  ceil(a),                          a)                                       \
  X(round,       1, same,  rint(a),                          a)                                       \
  X(sqrt,        1, same,  sqrt(a),                          undefined)                               \
  X(rsqrt,       1, same,  T(1) / sqrt(a),                   undefined)                               \
  X(exp,         1, same,  exp(a),                           undefined)                               \
  X(expm1,       1, same,  expm1(a),                         undefined)                               \
  X(log,         1, same,  log(a),                           undefined)                               \
  X(sin,         1, same,  sin(a),                           undefined)                               \
  X(cos,         1, same,  cos(a),                           undefined)                               \
  X(tanh,        1, same,  tanh(a),                          undefined)                               \
  X(sigmoid,     1, same,  T(1) / (T(1) + exp(-a)),          undefined)                               \
  X(isnan,       1, truth, a != a,                           false)                                   \
  X(logical_not, 1, truth, a == T(0),                        a == T(0))                               \
  X(add,         2, same,  a + b,                            a + b)                                   \
  X(sub,         2, same,  a - b,                            a - b)                                   \
  X(mul,         2, same,  a * b,                            a * b)                                   \
  X(div,         2, same,  a / b,                            undefined)                               \
  X(maximum,     2, same,  a > b || a != a ? a : b,          a > b ? a : b)                           \
  X(minimum,     2, same,  a < b || a != a ? a : b,          a < b ? a : b)                           \
  X(eq,          2, truth, a == b,                           a == b)                                  \
  X(ne,          2, truth, a != b,                           a != b)                                  \
  X(lt,          2, truth, a < b,                            a < b)                                   \
  X(le,          2, truth, a <= b,                           a <= b)                                  \
  X(gt,          2, truth, a > b,                            a > b)                                   \
  X(ge,          2, truth, a >= b,                           a >= b)                                  \
  X(bitwise_and, 2, same,  undefined,                        a & b)                                   \
  X(bitwise_or,  2, same,  undefined,                        a | b)                                   \
  X(index_div,   2, same,  undefined,                        unsigned_div(a, b))                      \
  X(where,       3, same,  a ? b : c,                        a ? b : c)                               \
  X(philox,      3, same,  undefined,                        philox(a, b, c))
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
