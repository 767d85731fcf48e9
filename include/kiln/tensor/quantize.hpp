#pragma once

#include <cstdint>
#include <optional>

#include "kiln/tensor/tensor.hpp"

namespace kiln {
namespace detail {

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

/// The reals that a quantized tensor stands for. Any other tensor is returned as it is.
template <class B>
Tensor<B> dequantize(const Tensor<B>& x) {
  return detail::TensorAccess::wrap<B>(detail::decode(detail::erase(x)));
}

template <class B>
bool is_quantized(const Tensor<B>& x) {
  return detail::erase(x).is_quantized();
}

/// A quantized tensor's i8 integers.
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
