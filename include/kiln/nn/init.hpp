#pragma once

#include <optional>
#include <string_view>

#include "kiln/nn/parameter.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln::detail {

/// PyTorch's initial values for a linear or convolution layer with a weight of shape [out, ...]: uniform
/// within one over the root of the number of inputs to an output. They are for the weight, or for its bias.
AnyTensor initial_values(std::string_view layer, Executor& executor, const TensorSpec& weight, bool for_bias);

/// The weight and the optional bias of such a layer.
template <class B>
nn::Parameter<B> initial_weight(std::string_view layer, const Shape& shape, const auto& options) {
  return nn::Parameter<B>(
      typed<B>(initial_values(layer, executor_at<B>(options.device), {shape, options.dtype}, false)));
}

template <class B>
std::optional<nn::Parameter<B>> initial_bias(std::string_view layer, const nn::Parameter<B>& weight,
                                             bool wanted) {
  if (!wanted) return std::nullopt;
  const AnyTensor like = erase(weight.value());
  return nn::Parameter<B>(typed<B>(initial_values(layer, like.executor(), like.spec(), true)));
}

template <class B>
Tensor<B> value_or_undefined(const std::optional<nn::Parameter<B>>& parameter) {
  return parameter ? parameter->value() : Tensor<B>();
}

}  // namespace kiln::detail
