#include "io/stored_array.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "core/fail.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<StoredType, 15> types{{
    {"BOOL", "b1", DType::boolean, 1},
    {"U8", "u1", DType::u8, 1},
    {"I8", "i1", DType::i8, 1},
    {"I16", "i2", DType::i16, 2},
    {"I32", "i4", DType::i32, 4},
    {"I64", "i8", DType::i64, 8},
    {"F16", "f2", DType::f16, 2},
    {"BF16", "", DType::bf16, 2},
    {"F32", "f4", DType::f32, 4},
    {"F64", "f8", DType::f64, 8},
    {"C64", "c8", DType::c64, 8},
    {"C128", "c16", DType::c128, 16},
    {"U16", "u2", DType::i32, 2, true},
    {"U32", "u4", DType::i64, 4, true},
    {"U64", "u8", DType::i64, 8, true},
}};

}  // namespace

const StoredType* StoredType::named(std::string_view StoredType::* format, std::string_view name) {
  const auto* const found = std::ranges::find(types, name, format);
  return found == types.end() || name.empty() ? nullptr : found;
}

const StoredType& StoredType::of(DType dtype) { return *std::ranges::find(types, dtype, &StoredType::dtype); }

std::uint64_t StoredArray::declared_bytes() const {
  check_spec("the declared size", spec());
  return shape.numel() * type->bytes;
}

std::span<const std::byte> StoredArray::decode(std::string& buffer) const {
  if (is_complex(type->dtype))
    return StoredArray{&StoredType::of(real_type(type->dtype)), {2 * shape.numel()}, data, is_big_endian}
        .decode(buffer);
  const bool is_bool = type->dtype == DType::boolean;
  if (!is_big_endian && !type->is_foreign && !is_bool) return std::as_bytes(std::span(data));
  const std::size_t width = size_of(type->dtype);
  buffer.assign(spec().bytes(), '\0');
  for (std::size_t i = 0; i < data.size() / type->bytes; ++i) {
    std::uint64_t bits = read_number(data, i * type->bytes, type->bytes);
    if (is_big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * type->bytes);
    if (type->is_foreign && bits > std::numeric_limits<std::int64_t>::max())
      fail("the unsigned value {} does not fit in i64", bits);
    // Kernels assume that a bool is 0 or 1.
    if (is_bool) bits = bits != 0 ? 1 : 0;
    std::memcpy(&buffer[i * width], &bits, width);
  }
  return std::as_bytes(std::span(buffer));
}

std::uint64_t read_number(std::string_view bytes, std::uint64_t position, std::size_t count) {
  if (position > bytes.size() || count > bytes.size() - position)
    fail("the file is truncated: it ends within a header, after {} bytes", bytes.size());
  std::uint64_t number = 0;
  std::memcpy(&number, &bytes[position], count);
  return number;
}

void append_number(std::string& bytes, std::uint64_t number, std::size_t count) {
  bytes.append(reinterpret_cast<const char*>(&number), count);
}

}  // namespace kiln::detail
