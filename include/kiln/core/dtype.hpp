#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <type_traits>

namespace kiln {

/// The type of a tensor's elements. `c64` and `c128` are complex, with parts of f32 and f64.
enum class DType : std::uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64, c64, c128 };

namespace detail {

struct DTypeTraits {
  /// In the order of promotion: a result has the later of its operands' kinds.
  enum class Kind : std::uint8_t { boolean, integer, floating, complex };

  DType dtype;
  std::string_view name;
  Kind kind;
  std::size_t bytes;
  bool is_signed;
  /// The bits of an integer's magnitude, or of a floating type's significand.
  int digits;
  /// All finite magnitudes are below 2 to this power.
  int range;
  /// The type in which kernels compute with values of this dtype.
  DType compute_type;
};

/// A row for each dtype, in the enum's order. That order has no other meaning.
inline constexpr auto dtype_table = [] {
  using enum DType;
  using Kind = DTypeTraits::Kind;
  return std::to_array<DTypeTraits>({{boolean, "bool", Kind::boolean, 1, false, 1, 1, boolean},
                                     {u8, "u8", Kind::integer, 1, false, 8, 8, i32},
                                     {i8, "i8", Kind::integer, 1, true, 7, 7, i32},
                                     {i16, "i16", Kind::integer, 2, true, 15, 15, i32},
                                     {i32, "i32", Kind::integer, 4, true, 31, 31, i32},
                                     {i64, "i64", Kind::integer, 8, true, 63, 63, i64},
                                     {f16, "f16", Kind::floating, 2, true, 11, 16, f32},
                                     {bf16, "bf16", Kind::floating, 2, true, 8, 128, f32},
                                     {f32, "f32", Kind::floating, 4, true, 24, 128, f32},
                                     {f64, "f64", Kind::floating, 8, true, 53, 1024, f64},
                                     {c64, "c64", Kind::complex, 8, true, 24, 128, c64},
                                     {c128, "c128", Kind::complex, 16, true, 53, 1024, c128}});
}();

inline constexpr int dtype_count = static_cast<int>(dtype_table.size());

/// An out-of-range `dtype` gets the last row; `check_spec` is what reports it.
constexpr const DTypeTraits& traits_of(DType dtype) {
  return dtype_table[static_cast<int>(dtype) < dtype_count ? static_cast<int>(dtype) : dtype_count - 1];
}

constexpr DType compute_type(DType dtype) { return traits_of(dtype).compute_type; }
constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// The dtype of a complex type's parts, and the complex type that holds a real one.
constexpr DType real_type(DType dtype) {
  return dtype == DType::c64 ? DType::f32 : dtype == DType::c128 ? DType::f64 : dtype;
}
constexpr DType complex_type(DType dtype) {
  return real_type(dtype) == DType::f64 ? DType::c128 : DType::c64;
}

}  // namespace detail

/// The bytes that one element takes.
constexpr std::size_t size_of(DType dtype) { return detail::traits_of(dtype).bytes; }

/// Whether `dtype` is f16, bf16, f32 or f64.
constexpr bool is_floating(DType dtype) {
  return detail::traits_of(dtype).kind == detail::DTypeTraits::Kind::floating;
}

/// Whether `dtype` is c64 or c128.
constexpr bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }

/// The result dtype of arithmetic on `a` and `b`, as in PyTorch.
DType promote_types(DType a, DType b);

/// The name, such as "f32" or "bool".
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// A C++ type that is stored exactly as one of the dtypes.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::signed_integral<T> ||
                  std::same_as<T, float> || std::same_as<T, double>;

/// `std::complex<float>` or `std::complex<double>`, which are told by their form, since <complex> is slow to
/// compile.
template <class T>
concept ComplexElement = std::floating_point<typename T::value_type> && Element<typename T::value_type> &&
                         sizeof(T) == 2 * sizeof(typename T::value_type) && requires(T z) { z.imag(); };

template <class T>
concept AnyElement = Element<T> || ComplexElement<T>;

/// The dtype that stores a `T`.
template <AnyElement T>
inline constexpr DType dtype_of = [] {
  if (ComplexElement<T>) return sizeof(T) == 8 ? DType::c64 : DType::c128;
  if (std::is_same_v<T, bool>) return DType::boolean;
  if (std::is_unsigned_v<T>) return DType::u8;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (sizeof(T) <= 2) return sizeof(T) == 1 ? DType::i8 : DType::i16;
  return sizeof(T) == 4 ? DType::i32 : DType::i64;
}();

}  // namespace kiln
