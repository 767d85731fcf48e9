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

}  // namespace kiln::ops
