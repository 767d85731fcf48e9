#pragma once

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::ops {

/// (x, optional weight, optional bias) -> (y, variance, mean). y is x brought to mean 0 and variance 1 over
/// `axes`, times the weight, plus the bias, both of which broadcast to x. The statistics keep the axes with
/// size 1, are at least f32, and are not differentiable.
struct Normalize {
  AxisSet axes;
  double eps = 0;
  /// False for RMS norm, which returns no mean and uses the mean square as the variance.
  bool centers = true;
  bool has_weight = false;
  bool has_bias = false;
  /// If not empty, some of `axes`, along which the weight and the bias do not vary, of a norm that centers.
  /// They are reduced first, and the statistics keep their sizes along the other axes. A group norm can so
  /// read a channels-last image in whole pixels.
  AxisSet inner_axes = {};

  std::string_view name() const { return centers ? "norm" : "rms_norm"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const Normalize&, const Normalize&) = default;
};

/// (gradient, x, variance, optional mean, optional weight) -> the gradient of `norm`'s x or of its weight.
struct NormalizeGrad {
  Normalize norm;
  bool is_of_weight = false;

  std::string_view name() const { return "norm_grad"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const NormalizeGrad&, const NormalizeGrad&) = default;
};

}  // namespace kiln::ops
