#pragma once

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::ops {

/// (a [M, K], b [K, N], a bias of at most one axis) -> `a @ b + bias`, rounded once and reshaped to `shape`,
/// whose last size is N.
struct Linear {
  Shape shape;

  std::string_view name() const { return "linear"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const Linear&, const Linear&) = default;
};

/// (a [M, K], integers [K, N], f32 scales that broadcast to the integers) -> `a @ (integers * scales)`. Only
/// a small part of the second factor is dequantized at a time. Only a is differentiable.
struct QuantizedMatmul {
  std::string_view name() const { return "quantized_matmul"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const QuantizedMatmul&, const QuantizedMatmul&) = default;
};

/// (a, words [R, W], scales [R, G], zero points [R, G] if there are any) -> `a @ w^T`, or `a @ w` if
/// `is_transposed`, for the matrix w [R, depth] that the last inputs stand for. Each row of the i32 words
/// holds G equal groups of unsigned integers, from the low bits up, and may end in padding. An element is
/// `(integer - zero point) * scale`, where the u8 zero points default to the middle of the range. Only a is
/// differentiable.
struct GroupedMatmul {
  /// 4 or 8.
  int bits = 8;
  std::int64_t depth = 0;
  bool is_transposed = false;

  std::string_view name() const { return "grouped_matmul"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;
  double multiply_adds(detail::Specs inputs) const;

  friend bool operator==(const GroupedMatmul&, const GroupedMatmul&) = default;
};

}  // namespace kiln::ops
