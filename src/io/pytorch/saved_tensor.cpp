#include "io/pytorch/saved_tensor.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail::pytorch {
namespace {

/// A view whose windows overlap may have this many more elements than its storage.
constexpr std::uint64_t most_repeated_elements = 1 << 24;

/// An 8-bit floating type. Each of its values is exact in bf16.
struct Float8 {
  enum class Specials : std::uint8_t { infinities, last_is_nan, minus_zero_is_nan };

  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::infinities;

  float value(unsigned code) const {
    constexpr float nan = std::numeric_limits<float>::quiet_NaN();
    // A type without a mantissa has no sign or zero either.
    if (mantissa_bits == 0) return code == 0xFF ? nan : std::ldexp(1.0F, static_cast<int>(code) - bias);
    const unsigned magnitude = code & 0x7F;
    const unsigned exponent = magnitude >> mantissa_bits;
    const unsigned mantissa = magnitude - (exponent << mantissa_bits);
    const float sign = code == magnitude ? 1 : -1;
    if (specials == Specials::minus_zero_is_nan ? code == 0x80 : magnitude == 0x7F) return nan;
    if (specials == Specials::infinities && exponent == 0x7FU >> mantissa_bits)
      return mantissa == 0 ? sign * std::numeric_limits<float>::infinity() : nan;
    const unsigned significand = exponent == 0 ? 2 * mantissa : mantissa + (1U << mantissa_bits);
    return sign *
           std::ldexp(static_cast<float>(significand), static_cast<int>(exponent) - bias - mantissa_bits);
  }
};

struct Type {
  std::string_view name;
  std::string_view storage;
  /// The name in safetensors of the type that holds the elements.
  std::string_view stored;
  Float8 narrow = {};

  const StoredType& holder() const { return *StoredType::named(&StoredType::safetensors, stored); }
  bool is_narrow() const { return narrow.bias != 0; }
};

using enum Float8::Specials;

constexpr auto types = std::to_array<Type>({
    {"bool", "BoolStorage", "BOOL"},
    {"uint8", "ByteStorage", "U8"},
    {"int8", "CharStorage", "I8"},
    {"int16", "ShortStorage", "I16"},
    {"int32", "IntStorage", "I32"},
    {"int64", "LongStorage", "I64"},
    {"float16", "HalfStorage", "F16"},
    {"bfloat16", "BFloat16Storage", "BF16"},
    {"float32", "FloatStorage", "F32"},
    {"float64", "DoubleStorage", "F64"},
    {"complex64", "ComplexFloatStorage", "C64"},
    {"complex128", "ComplexDoubleStorage", "C128"},
    {"uint16", "", "U16"},
    {"uint32", "", "U32"},
    {"uint64", "", "U64"},
    {"float8_e4m3fn", "", "BF16", {3, 7, last_is_nan}},
    {"float8_e4m3fnuz", "", "BF16", {3, 8, minus_zero_is_nan}},
    {"float8_e5m2", "", "BF16", {2, 15, infinities}},
    {"float8_e5m2fnuz", "", "BF16", {2, 16, minus_zero_is_nan}},
    {"float8_e8m0fnu", "", "BF16", {0, 127, last_is_nan}},
});

const Type* type_with(std::string_view Type::* member, std::string_view name) {
  const auto* const found = std::ranges::find(types, name, member);
  return found == types.end() || name.empty() ? nullptr : found;
}

void check_within(const Layout& layout, std::uint64_t available) {
  bool fits = layout.offset >= 0 && static_cast<std::uint64_t>(layout.offset) < available;
  std::uint64_t room = available - 1 - layout.offset;
  for (int axis = 0; fits && axis < layout.shape.rank(); ++axis) {
    const std::uint64_t steps = layout.shape[axis] - 1;
    const std::uint64_t stride = layout.strides[axis];
    fits = steps == 0 || stride <= room / steps;
    room -= steps * stride;
  }
  if (!fits)
    fail("a view of shape {} and strides {} from {} on leaves its storage of {} elements", layout.shape,
         layout.strides, layout.offset, available);
  if (static_cast<std::uint64_t>(layout.shape.numel()) > available + most_repeated_elements)
    fail("a view of shape {} repeats more than {} elements; save it contiguous", layout.shape,
         most_repeated_elements);
}

void append_in_order(std::string& target, const char* source, const Layout& layout, int axis,
                     std::size_t width) {
  if (axis == layout.shape.rank()) {
    target.append(source, width);
    return;
  }
  for (std::int64_t i = 0; i < layout.shape[axis]; ++i)
    append_in_order(target, source + i * layout.strides[axis] * width, layout, axis + 1, width);
}

std::string widened(std::string_view codes, const Float8& type) {
  std::array<std::uint32_t, 256> table{};
  for (unsigned code = 0; code < table.size(); ++code)
    table[code] = std::bit_cast<std::uint32_t>(type.value(code)) >> 16;
  std::string halves;
  halves.reserve(2 * codes.size());
  for (const char code : codes) append_number(halves, table[static_cast<unsigned char>(code)], 2);
  return halves;
}

}  // namespace

std::string_view dtype_of_storage(std::string_view name) {
  const Type* const type = type_with(&Type::storage, name == "UntypedStorage" ? "ByteStorage" : name);
  return type != nullptr ? type->name : "";
}

std::string_view dtype_of_numpy(std::string_view name) {
  const StoredType* const type = StoredType::named(&StoredType::numpy, name);
  return type != nullptr ? type_with(&Type::stored, type->safetensors)->name : "";
}

std::size_t bytes_of(std::string_view dtype) {
  const Type* const type = type_with(&Type::name, dtype);
  return type == nullptr ? 0 : type->is_narrow() ? 1 : type->holder().bytes;
}

StoredArray SavedTensor::outline() const {
  const Type* const type = type_with(&Type::name, dtype);
  if (type == nullptr) fail("Kiln lacks the dtype {}", dtype);
  return {&type->holder(), layout.shape, {}, is_big_endian};
}

StoredArray SavedTensor::elements(std::string_view data, std::string& buffer) const {
  StoredArray array = outline();
  const Type* const type = type_with(&Type::name, dtype);
  if (array.declared_bytes() == 0) return array;
  Layout view = layout;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  const std::size_t width = bytes_of(dtype);
  check_within(view, data.size() / width);
  array.shape = view.shape;
  if (view.is_dense()) {
    array.data = data.substr(view.offset * width, view.shape.numel() * width);
  } else {
    buffer.reserve(view.shape.numel() * width);
    append_in_order(buffer, &data[view.offset * width], view, 0, width);
    array.data = buffer;
  }
  if (type->is_narrow()) array.data = buffer = widened(array.data, type->narrow);
  return array;
}

}  // namespace kiln::detail::pytorch
