#pragma once

#include <cstdint>
#include <string_view>

namespace kiln::detail::ir {

/// A scalar function: a row of functions.inc.
enum class Fn : std::uint8_t {
#define KILN_ROW(name, ...) name,
#include "kiln/ir/functions.inc"
#undef KILN_ROW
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
#define KILN_ROW(name, operands, result, real, integer) \
  {#name, operands, FnInfo::Result::result, #real, #integer},
#include "kiln/ir/functions.inc"
#undef KILN_ROW
};

inline constexpr int function_count = sizeof(function_table) / sizeof(FnInfo);

constexpr const FnInfo& info(Fn fn) { return function_table[static_cast<int>(fn)]; }

}  // namespace kiln::detail::ir
