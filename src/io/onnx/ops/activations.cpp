#include "kiln/functional/activations.hpp"
#include "io/onnx/ops/common.hpp"
#include "kiln/tensor/dropout.hpp"

namespace kiln::detail::onnx {
namespace {

template <Fn Function>
Results unary(Call& call) {
  return map(Function, call[0]);
}

Results leaky_relu(Call& call) { return map(Fn::leaky_relu, call[0], call.real("alpha", 0.01F)); }

/// Unlike PyTorch's, the slope broadcasts from the last axis.
Results parametric_relu(Call& call) {
  const AnyTensor x = call[0];
  return where(map(Fn::lt, x, 0), x * like(x, call[1]), x);
}

Results exponential_linear(Call& call) { return map(Fn::elu, call[0], call.real("alpha", 1), 1.0); }

Results scaled_exponential_linear(Call& call) {
  return map(Fn::elu, call[0], call.real("alpha", 1.6732632423543772), 1.0) *
         call.real("gamma", 1.0507009873554805);
}

Results hard_sigmoid(Call& call) {
  return clamp(call[0] * call.real("alpha", 0.2F) + call.real("beta", 0.5), 0, 1);
}

Results shrink(Call& call) {
  const AnyTensor x = call[0];
  const double bias = call.real("bias", 0);
  const double lambda = call.real("lambd", 0.5);
  return like(x, where(map(Fn::lt, x, -lambda), x + bias, where(map(Fn::gt, x, lambda), x - bias, 0)));
}

AnyTensor swish(const AnyTensor& x, double alpha) {
  return alpha == 1 ? map(Fn::silu, x) : x * sigmoid(x * alpha);
}

AnyTensor gaussian_linear(const Call& call, AnyTensor x) {
  return gelu(std::move(x), call.choice("approximate", {"none", "tanh"}) == "tanh");
}

AnyTensor with_bias(const Call& call) { return call.has(1) ? call[0] + like(call[0], call[1]) : call[0]; }

/// Before opset 13, the function covers all axes from the named one on.
AnyTensor along_axis(const Call& call, const auto& function) {
  const int axis = call.axis("axis", call.opset() < 13 ? 1 : -1);
  if (call.opset() >= 13 || axis == call.shape(0).rank() - 1) return function(call[0], axis);
  return reshape(function(as_matrix(call[0], axis), 1), call.shape(0));
}

template <bool IsLog>
Results soft_max(Call& call) {
  return along_axis(call, [](AnyTensor x, int axis) { return softmax(cast_up(std::move(x)), axis, IsLog); });
}

Results hard_max(Call& call) {
  return along_axis(call, [](const AnyTensor& x, int axis) {
    return x.shape().numel() == 0
               ? x
               : like(x, equal(positions_along(x, axis), reduce(Reduce::argmax, x, axis, true)));
  });
}

Results drop_out(Call& call) {
  const bool is_training = call.has(2) && call.integer(2) != 0 && call.frame().is_training();
  const double ratio = is_training ? call.real(1, 0.5) : 0;
  if (!call.wants(1)) return ratio == 0 ? call.value(0) : dropout(call[0], ratio, true);
  const AnyTensor factors = dropout(full(call.executor(), call.value(0).spec(), 1), ratio, true);
  return {call[0] * factors, map(Fn::ne, factors, 0)};
}

constexpr Operator table[] = {
    {"HardSwish", unary<Fn::hardswish>},
    {"Mish", unary<Fn::mish>},
    {"Relu", unary<Fn::relu>},
    {"Sigmoid", unary<Fn::sigmoid>},
    {"LeakyRelu", leaky_relu},
    {"PRelu", parametric_relu},
    {"Elu", exponential_linear},
    {"Selu", scaled_exponential_linear},
    {"Celu", [](Call& call) -> Results { return celu(call[0], call.real("alpha", 1)); }},
    {"HardSigmoid", hard_sigmoid},
    {"Shrink", shrink},
    {"Softplus", [](Call& call) -> Results { return map(Fn::softplus, cast_up(call[0]), 1.0, 40.0); }},
    {"Softsign", [](Call& call) -> Results { return softsign(call[0]); }},
    {"ThresholdedRelu", [](Call& call) -> Results { return threshold(call[0], call.real("alpha", 1), 0); }},
    {"Swish", [](Call& call) -> Results { return swish(call[0], call.real("alpha", 1)); }},
    {"SwiGLU", [](Call& call) -> Results { return swish(call[0], call.real("alpha", 1)) * call[1]; }},
    {"Gelu", [](Call& call) -> Results { return gaussian_linear(call, call[0]); }},
    {"GeGLU", [](Call& call) -> Results { return gaussian_linear(call, call[0]) * call[1]; }},
    {"Softmax", soft_max<false>},
    {"LogSoftmax", soft_max<true>},
    {"Hardmax", hard_max},
    {"Dropout", drop_out, on_device, at(1)},
    {"com.microsoft.Gelu", unary<Fn::gelu>},
    {"com.microsoft.BiasGelu", [](Call& call) -> Results { return gelu(with_bias(call), false); }},
    {"com.microsoft.FastGelu", [](Call& call) -> Results { return gelu(with_bias(call), true); }},
    {"com.microsoft.QuickGelu",
     [](Call& call) -> Results { return swish(call[0], call.real("alpha", 1.702F)); }},
};

}  // namespace

std::span<const Operator> activations_ops() { return table; }

}  // namespace kiln::detail::onnx
