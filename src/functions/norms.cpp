#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

AnyTensor as_floating(AnyTensor x) {
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::f32;
  return cast(std::move(x), dtype);
}

/// Checks an optional tensor of `shape` that goes with x, and gives it the shape `broadcast`.
AnyTensor beside(std::string_view op, std::string_view name, AnyTensor tensor, const AnyTensor& x,
                 const Shape& shape, const Shape& broadcast) {
  if (!tensor.defined()) return tensor;
  if (tensor.shape() != shape || (tensor.dtype() != x.dtype() && tensor.dtype() != compute_type(x.dtype()))) {
    fail("{}: expected a {} {} of shape {}, got a {} one of shape {}", op, x.dtype(), name, shape,
         tensor.dtype(), tensor.shape());
  }
  return reshape(std::move(tensor), broadcast);
}

AnyTensors normalize(ops::Normalize op, AnyTensor x, AnyTensor weight, AnyTensor bias) {
  op.has_weight = weight.defined();
  op.has_bias = bias.defined();
  AnyTensors inputs = AnyTensors::of(std::move(x));
  if (op.has_weight) inputs.push_back(std::move(weight));
  if (op.has_bias) inputs.push_back(std::move(bias));
  return run(inputs[0].executor(), op, inputs);
}

AxisSet axes_from(int first, int rank) {
  AxisSet axes;
  for (int axis = first; axis < rank; ++axis) axes.insert(axis);
  return axes;
}

AnyTensor normalize_last_axes(std::string_view name, ops::Normalize op, AnyTensor x, const Shape& shape,
                              AnyTensor weight, AnyTensor bias) {
  x = as_floating(std::move(x));
  const int first = x.rank() - shape.rank();
  if (shape.rank() == 0 || first < 0 || sub_shape(x.shape(), first, x.rank()) != shape)
    fail("{}: expected the sizes of one or more last axes of {}, got {}", name, x.shape(), shape);
  op.axes = axes_from(first, x.rank());
  weight = beside(name, "weight", std::move(weight), x, shape, shape);
  bias = beside(name, "bias", std::move(bias), x, shape, shape);
  return std::move(normalize(op, std::move(x), std::move(weight), std::move(bias))[0]);
}

std::int64_t channels_of(std::string_view op, const AnyTensor& x) {
  if (x.rank() < 2) fail("{}: expected an input [N, C, ...], got {}", op, x.shape());
  return x.shape()[1];
}

AnyTensor moved_towards(const AnyTensor& running, AnyTensor batch, double momentum) {
  return reshape(cast(widen(running) * (1 - momentum) + std::move(batch) * momentum, running.dtype()),
                 {running.shape()[0]});
}

}  // namespace

AnyTensor layer_norm(AnyTensor x, const Shape& normalized_shape, AnyTensor weight, AnyTensor bias,
                     double eps) {
  return normalize_last_axes("layer_norm", {{}, eps}, std::move(x), normalized_shape, std::move(weight),
                             std::move(bias));
}

AnyTensor rms_norm(AnyTensor x, const Shape& normalized_shape, AnyTensor weight, std::optional<double> eps) {
  const double least = x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                               : std::numeric_limits<float>::epsilon();
  return normalize_last_axes("rms_norm", {{}, eps.value_or(least), /*centers=*/false}, std::move(x),
                             normalized_shape, std::move(weight), {});
}

AnyTensor group_norm(AnyTensor x, std::int64_t groups, AnyTensor weight, AnyTensor bias, double eps) {
  x = as_floating(std::move(x));
  const Shape shape = x.shape();
  const std::int64_t channels = channels_of("group_norm", x);
  if (groups < 1 || channels % groups != 0)
    fail("group_norm: cannot divide {} channels into {} groups", channels, groups);
  const Shape per_channel{groups, channels / groups, 1};
  weight = beside("group_norm", "weight", std::move(weight), x, channels, per_channel);
  bias = beside("group_norm", "bias", std::move(bias), x, channels, per_channel);
  x = reshape(std::move(x), {shape[0], groups, channels / groups, sub_shape(shape, 2, shape.rank()).numel()});
  // A large image is worth the launches of a reduction in two steps.
  const bool is_large = channels > groups && x.shape()[3] >= 64 && shape.numel() >= 1 << 18;
  const ops::Normalize op{.axes = axes_from(2, 4), .eps = eps, .inner_axes = axes_from(is_large ? 3 : 4, 4)};
  return reshape(std::move(normalize(op, std::move(x), std::move(weight), std::move(bias))[0]), shape);
}

AnyTensors batch_norm(AnyTensor x, AnyTensor mean, AnyTensor variance, AnyTensor weight, AnyTensor bias,
                      const BatchNormOptions& options) {
  constexpr std::string_view op = "batch_norm";
  // As in PyTorch, a tensor of shape [0] is a batch without samples or channels.
  if (x.shape() == Shape{0}) {
    return AnyTensors::of(
        reshape(batch_norm(reshape(std::move(x), {0, 0}), std::move(mean), std::move(variance),
                           std::move(weight), std::move(bias), options)[0],
                {0}));
  }
  x = as_floating(std::move(x));
  const auto [shape, dtype] = x.spec();
  const std::int64_t channels = channels_of(op, x);
  if (mean.defined() != variance.defined() || (!mean.defined() && !options.training))
    fail("batch_norm: expected both a running mean and a running variance, or neither in training");
  const Shape per_channel = line_shape(shape.rank() - 1, 0, channels);
  mean = beside(op, "running mean", std::move(mean), x, channels, per_channel);
  variance = beside(op, "running variance", std::move(variance), x, channels, per_channel);
  weight = beside(op, "weight", std::move(weight), x, channels, per_channel);
  bias = beside(op, "bias", std::move(bias), x, channels, per_channel);

  if (!options.training) {
    AnyTensor scale = map(Fn::rsqrt, widen(std::move(variance)) + options.eps);
    if (weight.defined()) scale = std::move(scale) * std::move(weight);
    AnyTensor y = (widen(std::move(x)) - std::move(mean)) * std::move(scale);
    return AnyTensors::of(cast(bias.defined() ? std::move(y) + std::move(bias) : std::move(y), dtype));
  }

  AxisSet axes = axes_from(2, shape.rank());
  axes.insert(0);
  const auto count = static_cast<double>(count_along(shape, axes));
  if (count == 1)
    fail("batch_norm: training needs more than one value for each channel, got an input of shape {}", shape);
  AnyTensors results = normalize({axes, options.eps}, std::move(x), std::move(weight), std::move(bias));
  if (!mean.defined() || shape.numel() == 0) return AnyTensors::of(std::move(results[0]));
  return AnyTensors::of(
      std::move(results[0]), moved_towards(mean, std::move(results[2]), options.momentum),
      moved_towards(variance, std::move(results[1]) * (count / (count - 1)), options.momentum));
}

void refuse_constant_statistics() {
  fail("batch_norm: training updates the running statistics, so they must be cells or buffers, not tensors");
}

}  // namespace kiln::detail
