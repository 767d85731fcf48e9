#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/nn/init.hpp"
#include "kiln/nn/module.hpp"
#include "kiln/tensor/matmul.hpp"

namespace kiln::nn {

/// The options of `Linear`.
template <class B = Default>
struct LinearOptions {
  bool bias = true;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// `linear` with a learned weight [out_features, in_features] and bias, initialised as in PyTorch.
template <class B = Default>
struct Linear {
  Parameter<B> weight;
  std::optional<Parameter<B>> bias;
  KILN_MODULE(weight, bias);

  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions<B>& options = {})
      : weight(detail::initial_weight<B>("Linear", {out_features, in_features}, options)),
        bias(detail::initial_bias("Linear", weight, options.bias)) {}

  Tensor<B> operator()(Tensor<B> x) const {
    return linear(std::move(x), weight.value(), detail::value_or_undefined(bias));
  }
};

}  // namespace kiln::nn
