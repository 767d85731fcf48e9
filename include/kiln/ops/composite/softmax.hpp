#pragma once

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::ops {

/// (x) -> the softmax along `axis`, or its logarithm.
struct Softmax {
  int axis = 0;
  bool log = false;

  std::string_view name() const { return log ? "log_softmax" : "softmax"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const Softmax&, const Softmax&) = default;
};

/// (gradient, `softmax`'s result) -> the gradient of its x.
struct SoftmaxGrad {
  Softmax softmax;

  std::string_view name() const { return "softmax_grad"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const SoftmaxGrad&, const SoftmaxGrad&) = default;
};

}  // namespace kiln::ops
