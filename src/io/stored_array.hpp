#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "kiln/core/shape.hpp"

// Arrays as files store them. Kiln runs on little-endian machines only.
namespace kiln::detail {

struct StoredType {
  /// The type's names in the two formats. NumPy's is empty for bf16, and has no byte-order prefix.
  std::string_view safetensors;
  std::string_view numpy;
  /// The dtype after loading. An unsigned type that Kiln lacks becomes a signed one.
  DType dtype;
  std::size_t bytes;
  bool is_foreign = false;

  /// Returns null if no type has this name in the format.
  static const StoredType* named(std::string_view StoredType::* format, std::string_view name);
  static const StoredType& of(DType dtype);
};

struct StoredArray {
  const StoredType* type = nullptr;
  Shape shape = {};
  /// The bytes may be unaligned.
  std::string_view data = {};
  bool is_big_endian = false;

  TensorSpec spec() const { return {shape, type->dtype}; }
  /// The bytes that `data` must have. An `Error` for a shape that no tensor can have.
  std::uint64_t declared_bytes() const;
  /// The elements as `spec` describes them: `data` itself, or a conversion that lies in `buffer`.
  std::span<const std::byte> decode(std::string& buffer) const;
};

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// A little-endian number of `count` bytes at `position`. An `Error` if the bytes end before it does.
std::uint64_t read_number(std::string_view bytes, std::uint64_t position, std::size_t count);
void append_number(std::string& bytes, std::uint64_t number, std::size_t count);

}  // namespace kiln::detail
