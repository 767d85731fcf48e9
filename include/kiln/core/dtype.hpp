#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

namespace kiln {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

/// The bytes that one element takes.
constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::u8:
    case DType::i8: return 1;
    case DType::i16:
    case DType::f16:
    case DType::bf16: return 2;
    case DType::i32:
    case DType::f32: return 4;
    case DType::i64:
    case DType::f64: break;
  }
  return 8;
}

/// Whether `dtype` is f16, bf16, f32 or f64.
constexpr bool is_floating(DType dtype) { return dtype >= DType::f16; }

/// The dtype of an arithmetic result from the two, as in PyTorch.
DType promote_types(DType a, DType b);

/// The name, such as "f32" or "bool".
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// A C++ type that is stored exactly as one of the dtypes.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::signed_integral<T> ||
                  std::same_as<T, float> || std::same_as<T, double>;

/// The dtype that stores a `T`.
template <Element T>
inline constexpr DType dtype_of = [] {
  if (std::is_same_v<T, bool>) return DType::boolean;
  if (std::is_unsigned_v<T>) return DType::u8;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (sizeof(T) <= 2) return sizeof(T) == 1 ? DType::i8 : DType::i16;
  return sizeof(T) == 4 ? DType::i32 : DType::i64;
}();

namespace detail {

inline constexpr int dtype_count = static_cast<int>(DType::f64) + 1;

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// The type in which kernels hold a value of `dtype`: bool, i32, i64, f32 or f64.
constexpr DType compute_type(DType dtype) {
  if (is_half(dtype)) return DType::f32;
  return dtype == DType::u8 || dtype == DType::i8 || dtype == DType::i16 ? DType::i32 : dtype;
}

}  // namespace detail
}  // namespace kiln
