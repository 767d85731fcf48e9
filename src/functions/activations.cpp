#include <numbers>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/elementwise.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

AnyTensor hardtanh(AnyTensor x, Scalar min, Scalar max) {
  if (!(min.real() <= max.real())) fail("hardtanh: min {} is not at most max {}", min.real(), max.real());
  return map(Fn::hardtanh, std::move(x), min, max);
}

AnyTensor prelu(AnyTensor x, AnyTensor weight) {
  const std::int64_t channels = x.rank() > 1 ? x.shape()[1] : 1;
  const std::int64_t slopes = weight.shape().numel();
  if (weight.rank() > 1 || (slopes != 1 && slopes != channels)) {
    fail("prelu: expected a weight of shape [1] or [{}] for an input of shape {}, got {}", channels,
         x.shape(), weight.shape());
  }
  if (x.dtype() != weight.dtype())
    fail("prelu: the input is {} but the weight is {}", x.dtype(), weight.dtype());
  Shape along_channels;
  for (int axis = 1; axis < x.rank(); ++axis) along_channels.push_back(axis == 1 ? slopes : 1);
  return map(Fn::leaky_relu, std::move(x), reshape(std::move(weight), along_channels));
}

AnyTensor celu(AnyTensor x, double alpha) {
  if (alpha == 0) fail("celu: alpha must not be 0");
  return map(Fn::elu, std::move(x), alpha, 1 / alpha);
}

// The constants are those of Klambauer et al., 2017.
AnyTensor selu(AnyTensor x) {
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::f32;
  x = cast(std::move(x), compute_type(dtype));
  return cast(map(Fn::elu, std::move(x), 1.6732632423543772848, 1.0) * 1.0507009873554804934, dtype);
}

AnyTensor gelu(AnyTensor x, bool by_tanh) {
  if (!by_tanh) return map(Fn::gelu, std::move(x));
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return map(Fn::gelu_tanh, std::move(x), slope, 0.044715 * slope);
}

AnyTensor softsign(AnyTensor x) {
  // The gradient is a difference of two terms that nearly cancel, which a half type cannot afford.
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::f32;
  x = cast(std::move(x), compute_type(dtype));
  return cast(x / (map(Fn::abs, x) + 1), dtype);
}

AnyTensor glu(AnyTensor x, std::int64_t dim) {
  const int axis = wrap_existing_axis("glu", dim, x.shape());
  const std::int64_t size = x.shape()[axis];
  if (size % 2 != 0) fail("glu: expected an even size along axis {}, got shape {}", axis, x.shape());
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::f32;
  AnyTensor gate = map(Fn::sigmoid, cast(slice(x, axis, size / 2, size, 1), compute_type(dtype)));
  return cast(slice(x, axis, 0, size / 2, 1) * std::move(gate), dtype);
}

}  // namespace kiln::detail
