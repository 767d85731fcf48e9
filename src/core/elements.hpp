#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kiln/core/dtype.hpp"

// The C++ type of each dtype and the conversions between them, which every device must reproduce.
// The bodies select instead of branching, so that loops over them vectorize.
namespace kiln::detail {

/// IEEE binary16.
struct Half {
  std::uint16_t bits;

  static Half from(float value) {
    const std::uint32_t sign = (std::bit_cast<std::uint32_t>(value) >> 16) & 0x8000U;
    const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFFU;
    // Adding 0.5 makes the hardware round to a multiple of 2^-24, the spacing of subnormal halves.
    const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::fabs(value) + 0.5F) & 0x7FFU;
    const std::uint32_t normal = (magnitude - (112U << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
    const std::uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;
    const std::uint32_t special = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    return {static_cast<std::uint16_t>(sign | (magnitude >= (143U << 23) ? special : finite))};
  }

  float widen() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const std::uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7C00U ? 224U : 112U) << 23);
    const auto subnormal =
        std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    return std::bit_cast<float>(((bits & 0x8000U) << 16) | (magnitude < 0x400U ? subnormal : normal));
  }
};

/// bfloat16: the upper 16 bits of a float.
struct BFloat16 {
  std::uint16_t bits;

  static BFloat16 from(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = (word + 0x7FFFU + ((word >> 16) & 1U)) >> 16;
    return {static_cast<std::uint16_t>((word & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC0U : rounded)};
  }

  float widen() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

template <class T>
concept HalfElement = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

/// Converts an element. Half types round to nearest even, from a float. A real becomes an integer by
/// truncating and saturating in i32 or i64, with 0 for NaN; integers then wrap.
template <class To, class From>
To convert_element(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (HalfElement<From>) {
    return convert_element<To>(value.widen());
  } else if constexpr (HalfElement<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{0};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
    constexpr auto limit = -static_cast<From>(std::numeric_limits<Wide>::min());
    const auto inside = static_cast<Wide>(std::fabs(value) < limit ? value : From{0});
    const Wide above = value >= limit ? std::numeric_limits<Wide>::max() : inside;
    return static_cast<To>(value <= -limit ? std::numeric_limits<Wide>::min() : above);
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `visitor(std::type_identity<T>{})` with the C++ type of `dtype`, which is not complex.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::boolean: return visitor(std::type_identity<bool>{});
    case DType::u8: return visitor(std::type_identity<std::uint8_t>{});
    case DType::i8: return visitor(std::type_identity<std::int8_t>{});
    case DType::i16: return visitor(std::type_identity<std::int16_t>{});
    case DType::i32: return visitor(std::type_identity<std::int32_t>{});
    case DType::i64: return visitor(std::type_identity<std::int64_t>{});
    case DType::f16: return visitor(std::type_identity<Half>{});
    case DType::bf16: return visitor(std::type_identity<BFloat16>{});
    case DType::f32: return visitor(std::type_identity<float>{});
    default: break;
  }
  return visitor(std::type_identity<double>{});
}

}  // namespace kiln::detail
