#pragma once

#include <cstdint>
#include <optional>

#include "kiln/nn/init.hpp"
#include "kiln/nn/module.hpp"
#include "kiln/tensor/windows.hpp"

namespace kiln {
namespace detail {

/// Checks a convolution layer's arguments and returns the shape of its weight.
Shape conv_weight_shape(int rank, std::int64_t in_channels, std::int64_t out_channels,
                        const Sizes& kernel_size, const ConvOptions& options);
Shape conv_weight_shape(int rank, std::int64_t in_channels, std::int64_t out_channels,
                        const Sizes& kernel_size, const ConvTransposeOptions& options);

AnyTensor pad_for_conv(const AnyTensor& x, const Shape& weight, const ConvOptions& options, PadMode mode);

template <class B>
nn::Parameter<B> conv_weight(const Shape& shape, const auto& options) {
  return make_parameter<B>(Maker::of<B>("Conv", options).uniform(shape, fan_in_of(shape)));
}

template <class B>
std::optional<nn::Parameter<B>> conv_bias(const nn::Parameter<B>& weight, std::int64_t size,
                                          const auto& options) {
  return make_parameter_if<B>(options.bias, [&] {
    return Maker::of<B>("Conv", options).uniform(size, fan_in_of(spec_of(cell_of(weight)).shape));
  });
}

}  // namespace detail

namespace nn {

template <class B = Default>
struct ConvOptions {
  Sizes stride = 1;
  Padding padding = 0;
  Sizes dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
  /// `constant` pads with zeros.
  PadMode padding_mode = PadMode::constant;
};

/// A convolution over `Rank` spatial axes with a learned weight [out_channels, in_channels / groups,
/// kernel...] and bias, initialised as in PyTorch.
template <int Rank, class B = Default>
class Conv {
  static_assert(Rank >= 1 && Rank <= 3, "a convolution has 1 to 3 spatial axes");

  kiln::ConvOptions options_;
  PadMode padding_mode_;

 public:
  Parameter<B> weight;
  std::optional<Parameter<B>> bias;
  KILN_MODULE(weight, bias);

  Conv(std::int64_t in_channels, std::int64_t out_channels, const Sizes& kernel_size,
       const ConvOptions<B>& options = {})
      : options_{options.stride, options.padding, options.dilation, options.groups},
        padding_mode_(options.padding_mode),
        weight(detail::conv_weight<B>(
            detail::conv_weight_shape(Rank, in_channels, out_channels, kernel_size, options_), options)),
        bias(detail::conv_bias(weight, out_channels, options)) {}

  Tensor<B> operator()(Tensor<B> x) const {
    Tensor<B> filters = weight.value();
    Tensor<B> offsets = detail::value_or_undefined(bias);
    if (padding_mode_ == PadMode::constant) return detail::conv(Rank, x, filters, offsets, options_);
    x = detail::typed<B>(detail::pad_for_conv(detail::erase(x), filters.shape(), options_, padding_mode_));
    return detail::conv(Rank, x, filters, offsets, {options_.stride, 0, options_.dilation, options_.groups});
  }
};

template <class B = Default>
using Conv1d = Conv<1, B>;
template <class B = Default>
using Conv2d = Conv<2, B>;
template <class B = Default>
using Conv3d = Conv<3, B>;

template <class B = Default>
struct ConvTransposeOptions {
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Sizes dilation = 1;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// A transposed convolution with a weight [in_channels, out_channels / groups, kernel...].
template <int Rank, class B = Default>
class ConvTranspose {
  static_assert(Rank >= 1 && Rank <= 3, "a convolution has 1 to 3 spatial axes");

  kiln::ConvTransposeOptions options_;

 public:
  Parameter<B> weight;
  std::optional<Parameter<B>> bias;
  KILN_MODULE(weight, bias);

  ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Sizes& kernel_size,
                const ConvTransposeOptions<B>& options = {})
      : options_{options.stride, options.padding, options.output_padding, options.groups, options.dilation},
        weight(detail::conv_weight<B>(
            detail::conv_weight_shape(Rank, in_channels, out_channels, kernel_size, options_), options)),
        bias(detail::conv_bias(weight, out_channels, options)) {}

  Tensor<B> operator()(Tensor<B> x) const {
    Tensor<B> filters = weight.value();
    Tensor<B> offsets = detail::value_or_undefined(bias);
    return detail::conv_transpose(Rank, x, filters, offsets, options_);
  }
};

template <class B = Default>
using ConvTranspose1d = ConvTranspose<1, B>;
template <class B = Default>
using ConvTranspose2d = ConvTranspose<2, B>;
template <class B = Default>
using ConvTranspose3d = ConvTranspose<3, B>;

}  // namespace nn
}  // namespace kiln
