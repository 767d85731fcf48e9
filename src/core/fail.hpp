#pragma once

#include <fmt/format.h>

#include <string_view>

#include "kiln/core/error.hpp"
#include "kiln/core/shape.hpp"

namespace kiln::detail {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
#if FMT_VERSION >= 100000
  throw_error(format.get(), fmt::make_format_args(arguments...));
#else
  throw_error(format, fmt::make_format_args(arguments...));
#endif
}

/// Formats whatever has a `kiln::to_string`.
template <class T>
struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    // Avoids `fmt::format_to`, which does not link when clang uses an fmt 9 that g++ built.
    auto out = context.out();
    for (const char c : kiln::to_string(value)) *out++ = c;
    return out;
  }
};

}  // namespace kiln::detail

template <>
struct fmt::formatter<kiln::Shape> : kiln::detail::ToStringFormatter<kiln::Shape> {};
template <>
struct fmt::formatter<kiln::DType> : kiln::detail::ToStringFormatter<kiln::DType> {};
