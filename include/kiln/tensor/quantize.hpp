#pragma once

#include <cstdint>
#include <optional>

#include "kiln/tensor/tensor.hpp"

namespace kiln {

/// A scheme with a scale for each group of neighbouring elements.
struct QuantizeOptions {
  /// 8 or 4.
  int bits = 8;
  /// A multiple of 32.
  std::int64_t group_size = 32;
  /// Whether each group also stores the integer that stands for 0, which suits values that are not centred.
  bool zero_point = false;
};

namespace detail {

AnyTensor quantize(const AnyTensor& x, const QuantizeOptions& options);
AnyTensor quantize(const AnyTensor& x, std::optional<std::int64_t> axis);
/// A quantized tensor's scales if `scales`, else its integers.
AnyTensor quantized_part(const AnyTensor& x, bool scales);

}  // namespace detail

/// x stored as integers from -127 to 127 times f32 scales: one scale, or one for each position of `axis`.
///
/// The result has x's shape and dtype and no gradient, and acts in every op as the reals that it stands for.
/// Views, `to`, cells and safetensors files keep it quantized. A scale that meets NaN or infinity gives NaN.
template <class B>
Tensor<B> quantize(const Tensor<B>& x, std::optional<std::int64_t> axis = {}) {
  return detail::typed<B>(detail::quantize(detail::erase(x.detach()), axis));
}

/// x stored as integers of 8 or 4 bits, in groups that each lie within one position of the first axis.
template <class B>
Tensor<B> quantize(const Tensor<B>& x, const QuantizeOptions& options) {
  return detail::typed<B>(detail::quantize(detail::erase(x.detach()), options));
}

/// The reals that a quantized tensor stands for. Any other tensor is returned as it is.
template <class B>
Tensor<B> dequantize(const Tensor<B>& x) {
  return detail::TensorAccess::wrap<B>(detail::decode(detail::erase(x)));
}

template <class B>
bool is_quantized(const Tensor<B>& x) {
  return detail::erase(x).is_quantized();
}

/// A quantized tensor's integers: i8, or for a scheme with groups i16, less their zero points.
template <class B>
Tensor<B> quantized_values(const Tensor<B>& x) {
  return detail::typed<B>(detail::quantized_part(detail::erase(x), /*scales=*/false));
}

/// A quantized tensor's f32 scales, with size 1 on the axes along which they do not change.
template <class B>
Tensor<B> quantized_scales(const Tensor<B>& x) {
  return detail::typed<B>(detail::quantized_part(detail::erase(x), /*scales=*/true));
}

}  // namespace kiln
