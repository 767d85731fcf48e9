#pragma once

#include <type_traits>

#include "cpu/kernels/lanes.hpp"
#include "cpu/kernels/math/derived_math.hpp"
#include "cpu/kernels/math/philox.hpp"
#include "cpu/kernels/math/usual_math.hpp"
#include "kiln/ir/functions.hpp"

// The rows of kiln/ir/functions.inc as C++.
namespace kiln::detail::cpu::simd {

template <class T>
[[gnu::always_inline]] inline T unsigned_div(T a, T b) {
  const T divisor = b > 0 ? b : T{1};
  if constexpr (sizeof(T) <= 4) {
    // Division in double is exact for 32 bits, and unlike integer division it vectorizes.
    return static_cast<T>(static_cast<double>(a) / static_cast<double>(divisor));
  } else {
    return a / divisor;
  }
}

template <class T>
[[gnu::always_inline]] inline bool is_shift_count(T count) {
  return static_cast<std::make_unsigned_t<T>>(count) < 8 * sizeof(T);
}

template <class T>
[[gnu::always_inline]] inline T shift_left(T a, T b) {
  return is_shift_count(b) ? static_cast<T>(a << b) : T{0};
}

template <class T>
[[gnu::always_inline]] inline T shift_right(T a, T b) {
  return static_cast<T>(a >> (is_shift_count(b) ? b : T{8 * sizeof(T) - 1}));
}

/// Lets a row parse for the types that it does not take; `is_defined` keeps those from being instantiated.
inline constexpr int undefined = 0;

template <ir::Fn Function>
struct Formula;

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-branch-clone): `name` is an enumerator, and a row may
// repeat its formula.
#define KILN_ROW(name, operands, result, real, integer)                                   \
  template <>                                                                             \
  struct Formula<ir::Fn::name> {                                                          \
    template <class T, class First>                                                       \
    [[gnu::always_inline]] static auto of([[maybe_unused]] First a, [[maybe_unused]] T b, \
                                          [[maybe_unused]] T c) {                         \
      if constexpr (std::is_floating_point_v<T>) {                                        \
        return (real);                                                                    \
      } else {                                                                            \
        return (integer);                                                                 \
      }                                                                                   \
    }                                                                                     \
  };
// NOLINTEND(bugprone-macro-parentheses, bugprone-branch-clone)
#include "kiln/ir/functions.inc"

/// The same rows, which here call the forms for usual operands.
namespace usual {
template <ir::Fn Function>
struct Formula;
#include "kiln/ir/functions.inc"
}  // namespace usual
#undef KILN_ROW

template <ir::Fn Function, class T>
inline constexpr bool is_defined =
    std::is_floating_point_v<T> ? ir::info(Function).takes_reals() : ir::info(Function).takes_integers();

template <ir::Fn Function, class T>
using FirstOperand = Stored<std::conditional_t<Function == ir::Fn::where, bool, T>>;

template <ir::Fn Function, class T>
using Result = Stored<std::conditional_t<ir::info(Function).is_predicate(), bool, T>>;

template <ir::Fn Function, class T, class Row = Formula<Function>>
[[gnu::always_inline]] inline Result<Function, T> evaluate(FirstOperand<Function, T> a, Stored<T> b,
                                                           Stored<T> c = {}) {
  const auto value = Row::of(a, b, c);
  if constexpr (std::is_same_v<T, bool>) {
    return value != 0 ? 1 : 0;
  } else {
    return static_cast<Result<Function, T>>(value);
  }
}

}  // namespace kiln::detail::cpu::simd
