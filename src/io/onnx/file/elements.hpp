#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/onnx/file/proto.hpp"
#include "io/stored_array.hpp"

namespace kiln::detail::onnx {

/// One of ONNX's element types.
struct ElementType {
  std::string_view name;
  /// The safetensors name of the type that holds the elements, or empty if there is none.
  std::string_view stored = {};
  /// The width of an integer type.
  int bits = 0;

  /// An `Error` for a number that ONNX does not define.
  static const ElementType& numbered(std::int64_t number);

  /// Stored tensors of narrow and unsigned integers are widened to this type.
  const StoredType& holder() const;
  /// Whether Kiln has the type itself, and so can compute with it.
  bool is_native() const;
  /// An `Error` unless the type is native.
  DType dtype() const;

  std::int64_t least() const { return name.starts_with('u') ? 0 : -(std::int64_t{1} << (bits - 1)); }
  std::int64_t most() const { return least() + (std::int64_t{1} << bits) - 1; }
};

/// The shape and the dtype that a tensor has after loading.
TensorSpec spec_of(const proto::Tensor& tensor);

/// The bytes that the tensor takes as raw data.
std::uint64_t raw_bytes(const proto::Tensor& tensor);

/// The tensor's elements, which are `raw` unless they lie in a list of numbers. They may end up in `buffer`.
StoredArray elements_of(const proto::Tensor& tensor, std::string_view raw, std::string& buffer);

}  // namespace kiln::detail::onnx
