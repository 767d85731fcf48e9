#pragma once

#include "ops/encoded.hpp"

namespace kiln::detail {

/// Symmetric 8-bit quantization: integers from -127 to 127 times scales. Views and casts to floating dtypes
/// keep a tensor encoded, and a matrix product reads it without decoding it whole.
class Int8 final : public Encoded {
 public:
  /// The parts are i8 values, and f32 scales of the same rank that broadcast to the values. `dtype` is the
  /// dtype of the decoded tensor.
  static AnyTensor make(AnyTensor values, AnyTensor scales, DType dtype);
  /// Quantizes x with a scale for each position of `axis`, or with a single scale if `axis` is negative.
  static AnyTensor encode(const AnyTensor& x, int axis);
  /// The encoding of x, or null if x is not an `Int8` tensor.
  static const Int8* in(const AnyTensor& x) { return dynamic_cast<const Int8*>(x.stored().get()); }

  Int8(const AnyTensors& parts, DType dtype) : Encoded({parts[0].shape(), dtype}, parts, quantized_level) {}

  const AnyTensor& values() const { return parts()[0]; }
  const AnyTensor& scales() const { return parts()[1]; }

  AnyTensor decode() const override;
  AnyTensors run(const ops::Op& op, std::span<const AnyTensor> inputs) const override;

 private:
  /// Undefined if the op needs the decoded tensor.
  AnyTensor result_of(const ops::Op& op, std::span<const AnyTensor> inputs) const;
  std::string_view limits() const override { return limits_of_quantized; }
  Ref<Encoded> with_parts(const AnyTensors& parts) const override { return Ref<Int8>::make(parts, dtype()); }
};

}  // namespace kiln::detail
