#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/nn/init.hpp"
#include "kiln/nn/module.hpp"
#include "kiln/tensor/matmul.hpp"

namespace kiln::nn {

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
      : Linear(detail::Maker::of<B>("Linear", options), {out_features, in_features}, options.bias) {}

  Tensor<B> operator()(Tensor<B> x) const {
    return linear(std::move(x), weight.value(), detail::value_or_undefined(bias));
  }

 private:
  Linear(const detail::Maker& maker, const Shape& shape, bool has_bias)
      : weight(detail::make_parameter<B>(maker.uniform(shape, shape[1]))),
        bias(detail::make_parameter_if<B>(has_bias, [&] { return maker.uniform(shape[0], shape[1]); })) {}
};

}  // namespace kiln::nn
