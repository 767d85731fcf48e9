#include "io/onnx/file/elements.hpp"

#include <array>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail::onnx {
namespace {

/// In the order of `TensorProto.DataType`.
constexpr auto types =
    std::to_array<ElementType>({{"undefined"},          {"float", "F32"},      {"uint8", "U8", 8},
                                {"int8", "I8", 8},      {"uint16", "U16", 16}, {"int16", "I16", 16},
                                {"int32", "I32", 32},   {"int64", "I64", 64},  {"string"},
                                {"bool", "BOOL"},       {"float16", "F16"},    {"double", "F64"},
                                {"uint32", "U32", 32},  {"uint64", "U64", 64}, {"complex64", "C64"},
                                {"complex128", "C128"}, {"bfloat16", "BF16"},  {"float8e4m3fn"},
                                {"float8e4m3fnuz"},     {"float8e5m2"},        {"float8e5m2fnuz"},
                                {"uint4", "U8", 4},     {"int4", "I8", 4},     {"float4e2m1"},
                                {"float8e8m0"},         {"uint2", "U8", 2},    {"int2", "I8", 2},
                                {"float6e2m3"},         {"float6e3m2"}});

bool is_packed(const ElementType& type) { return type.bits > 0 && type.bits < 8; }

/// Several elements share a byte, the first in its lowest bits.
std::string unpack(std::string_view packed, const ElementType& type, std::int64_t count) {
  std::string elements(count, '\0');
  const int in_a_byte = 8 / type.bits;
  for (std::int64_t i = 0; i < count; ++i) {
    const int code = static_cast<unsigned char>(packed[i / in_a_byte]) >> (i % in_a_byte * type.bits) &
                     ((1 << type.bits) - 1);
    elements[i] = static_cast<char>(code > type.most() ? code - (1 << type.bits) : code);
  }
  return elements;
}

}  // namespace

const ElementType& ElementType::numbered(std::int64_t number) {
  if (number < 0 || number >= std::ssize(types)) fail("the element type {} is unknown", number);
  return types[number];
}

const StoredType& ElementType::holder() const {
  if (stored.empty()) fail("Kiln lacks the element type {}", name);
  return *StoredType::named(&StoredType::safetensors, stored);
}

bool ElementType::is_native() const { return !stored.empty() && !is_packed(*this) && !holder().is_foreign; }

DType ElementType::dtype() const {
  if (!is_native()) fail("Kiln lacks the element type {}", name);
  return holder().dtype;
}

TensorSpec spec_of(const proto::Tensor& tensor) {
  const TensorSpec spec{tensor.dims, ElementType::numbered(tensor.type).holder().dtype};
  check_spec("the declared size", spec);
  return spec;
}

std::uint64_t raw_bytes(const proto::Tensor& tensor) {
  const ElementType& type = ElementType::numbered(tensor.type);
  const std::int64_t count = spec_of(tensor).shape.numel();
  return is_packed(type) ? ceil_div<std::int64_t>(count, 8 / type.bits) : count * type.holder().bytes;
}

StoredArray elements_of(const proto::Tensor& tensor, std::string_view raw, std::string& buffer) {
  const ElementType& type = ElementType::numbered(tensor.type);
  StoredArray array{&type.holder(), spec_of(tensor).shape, raw.empty() ? tensor.floating : raw};
  if (array.data.empty()) {
    // The list has the bits of each element, or of each packed byte.
    for (const std::int64_t bits : tensor.integers)
      append_number(buffer, bits, std::min(array.type->bytes, sizeof(bits)));
    array.data = buffer;
  }
  if (array.data.size() != raw_bytes(tensor)) {
    fail("a {} tensor of shape {} takes {} bytes, but the file has {}", type.name, array.shape,
         raw_bytes(tensor), array.data.size());
  }
  if (is_packed(type)) array.data = buffer = unpack(array.data, type, array.shape.numel());
  return array;
}

}  // namespace kiln::detail::onnx
