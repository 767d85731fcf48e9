#pragma once

#include <cstdint>
#include <type_traits>

#include "core/elements.hpp"

/// Marks a loop in which no iteration reads what another writes, though its arrays may alias.
#ifdef __clang__
#define KILN_INDEPENDENT_LANES _Pragma("clang loop vectorize(assume_safety)")
#else
#define KILN_INDEPENDENT_LANES _Pragma("GCC ivdep") _Pragma("GCC unroll 2")
#endif

namespace kiln::detail::cpu::simd {

/// How a `T` lies in memory. Compilers vectorize loops over bytes, but not always over bools.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class T>
using Widened =
    std::conditional_t<HalfElement<T>, float,
                       std::conditional_t<std::is_same_v<T, bool> || sizeof(T) >= 4, T, std::int32_t>>;

template <class To, class From>
[[gnu::always_inline]] inline Stored<To> convert(Stored<From> value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    return convert_element<To>(value);
  }
}

template <class Visitor>
void for_compute_types(const Visitor& visitor) {
  visitor(std::type_identity<bool>{});
  visitor(std::type_identity<std::int32_t>{});
  visitor(std::type_identity<std::int64_t>{});
  visitor(std::type_identity<float>{});
  visitor(std::type_identity<double>{});
}

}  // namespace kiln::detail::cpu::simd
