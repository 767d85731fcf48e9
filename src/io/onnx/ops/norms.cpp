#include <utility>

#include "io/onnx/ops/common.hpp"
#include "kiln/array/distances.hpp"

namespace kiln::detail::onnx {
namespace {

double epsilon_of(const Call& call, double fallback = 1e-5F) { return call.real("epsilon", fallback); }

/// The mean, and the variance that divides by the count.
std::pair<AnyTensor, AnyTensor> moments(const AnyTensor& x, const Axes& axes) {
  const AnyTensor mean = reduce(Reduce::mean, widen(x), axes, true);
  return {mean, reduce(Reduce::mean, square(x - mean), axes, true)};
}

/// A weight in a dtype that the norms take beside x.
AnyTensor beside(const AnyTensor& x, AnyTensor weight) {
  return weight.defined() && weight.dtype() != x.dtype() ? cast(std::move(weight), compute_type(x.dtype()))
                                                         : weight;
}

Results batch_normalization(Call& call) {
  const AnyTensor x = call[0];
  // Before opset 14, only the number of outputs tells of training.
  const bool is_exported_training = call.flag("training_mode", call.opset() < 14 && call.wants(1));
  const bool is_training = is_exported_training && call.frame().is_training();
  const AnyTensors results =
      batch_norm(x, beside(x, call[3]), beside(x, call[4]), beside(x, call[1]), beside(x, call[2]),
                 {is_training, 1 - call.real("momentum", 0.9F), epsilon_of(call)});
  if (results.size() == 1) return {results[0], call.value(3), call.value(4)};
  // PyTorch's running variance is unbiased, and ONNX's is not.
  const auto count = static_cast<double>(drop_axis(x.shape(), 1).numel());
  const AnyTensor kept = widen(call[4]) * call.real("momentum", 0.9F);
  const AnyTensor mean = like(call[3], results[1]);
  const AnyTensor variance = like(call[4], kept + (results[2] - kept) * ((count - 1) / count));
  call.frame().update(call.node().inputs[3], mean);
  call.frame().update(call.node().inputs[4], variance);
  return {results[0], mean, variance};
}

AnyTensor normalize_groups(const Call& call, std::int64_t groups) {
  const AnyTensor x = cast_up(call[0]);
  const auto per_channel = [&](int input) {
    // In opset 18, a group has one weight.
    const bool is_per_group = groups > 0 && call.shape(input) == Shape{groups} && groups != x.shape()[1];
    return beside(x,
                  is_per_group ? repeat_interleave(call[input], x.shape()[1] / groups, 0, {}) : call[input]);
  };
  return group_norm(x, groups, per_channel(1), per_channel(2), epsilon_of(call));
}

Results layer_normalization(Call& call) {
  const int axis = call.axis("axis", -1);
  AnyTensor y = normalize_from(call[0], axis, true, epsilon_of(call), call[1], call.optional(2));
  if (!call.wants(1) && !call.wants(2)) return y;
  const auto [mean, variance] = moments(call[0], axes_between(axis, y.rank()));
  const DType dtype = call.dtype("stash_type", DType::f32);
  return {y, cast(mean, dtype), cast(map(Fn::rsqrt, variance + epsilon_of(call)), dtype)};
}

Results rms_normalization(Call& call) {
  return normalize_from(call[0], call.axis("axis", -1), false, epsilon_of(call), call[1], {});
}

/// The norm of a residual sum. The fourth output is that sum.
template <bool Centres>
Results skip_normalization(Call& call) {
  const int last = Centres ? 4 : 3;
  const AnyTensor x = call.has(last) ? call[0] + call[1] + call[last] : call[0] + call[1];
  return {normalize_from(x, x.rank() - 1, Centres, epsilon_of(call, 1e-12F), call[2],
                         Centres ? call.optional(3) : AnyTensor()),
          Value(), Value(), x};
}

/// BERT's three embeddings and their norm. The further outputs are each sample's length, and the sum.
Results embed_and_normalize(Call& call) {
  const AnyTensor positions = call.has(8) ? call[8] : iota(call.executor(), call.shape(0)[1]);
  AnyTensor x = embedding(call[0], call[2], {}) + embedding(positions, call[3], {});
  if (call.has(1)) x = std::move(x) + embedding(call[1], call[4], {});
  const AnyTensor lengths =
      call.has(7) ? sum(call[7], 1) : full(call.executor(), {call.shape(0)[0], DType::i32}, 0);
  return {normalize_from(x, 2, true, epsilon_of(call, 1e-12F), call[5], call[6]), cast(lengths, DType::i32),
          x};
}

Results mean_variance_normalization(Call& call) {
  const auto [mean, variance] = moments(call[0], call.integers("axes", {0, 2, 3}));
  return like(call[0], (call[0] - mean) / (sqrt(variance) + epsilon_of(call, 1e-9F)));
}

Results vector_normalization(Call& call) {
  const AnyTensor x = cast_up(call[0]);
  const AnyTensor norm =
      vector_norm(x, static_cast<double>(call.integer("p", 2)), call.axis("axis", -1), true);
  return x / where(equal(norm, 0), 1, norm);
}

/// With an even size the extra channel is the one after, where PyTorch's is the one before.
Results response_normalization(Call& call) {
  const AnyTensor x = call[0];
  const std::int64_t size = call.integer("size");
  if (size < 1 || x.rank() < 2)
    fail("expected a positive size and an input [N, C, ...], got {} and {}", size, x.shape());
  const std::int64_t reach = std::min(size, 2 * x.shape()[1] + 1);
  const AnyTensor squares = pad_axis(square(widen(x)), 1, (reach - 1) / 2, reach / 2);
  AnyTensor total = narrow(squares, 1, 0, x.shape()[1]);
  for (std::int64_t first = 1; first < reach; ++first)
    total = std::move(total) + narrow(squares, 1, first, x.shape()[1]);
  const double alpha = call.real("alpha", 1e-4F) / static_cast<double>(size);
  return like(x, x / pow(std::move(total) * alpha + call.real("bias", 1), call.real("beta", 0.75)));
}

constexpr Operator table[] = {
    {"BatchNormalization", batch_normalization, on_device, 0, at(3, 4)},
    {"InstanceNormalization", [](Call& call) -> Results { return normalize_groups(call, call.shape(0)[1]); }},
    {"GroupNormalization",
     [](Call& call) -> Results { return normalize_groups(call, call.integer("num_groups")); }},
    {"LayerNormalization", layer_normalization},
    {"RMSNormalization", rms_normalization},
    {"SimplifiedLayerNormalization", rms_normalization},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"LpNormalization", vector_normalization},
    {"LRN", response_normalization},
    {"com.microsoft.EmbedLayerNormalization", embed_and_normalize},
    {"com.microsoft.SkipLayerNormalization", skip_normalization<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization<false>},
};

}  // namespace

AnyTensor normalize_from(AnyTensor x, int axis, bool centres, double eps, AnyTensor weight, AnyTensor bias) {
  x = cast_up(std::move(x));
  const Shape shape = sub_shape(x.shape(), axis, x.rank());
  const auto take = [&](AnyTensor& factor, bool may) {
    return may && factor.defined() && factor.shape() == shape ? beside(x, std::exchange(factor, {}))
                                                              : AnyTensor();
  };
  AnyTensor own_weight = take(weight, true);
  AnyTensor own_bias = take(bias, centres && !weight.defined());
  AnyTensor y = centres ? layer_norm(x, shape, std::move(own_weight), std::move(own_bias), eps)
                        : rms_norm(x, shape, std::move(own_weight), eps);
  if (weight.defined()) y = std::move(y) * std::move(weight);
  return like(x, bias.defined() ? std::move(y) + std::move(bias) : y);
}

std::span<const Operator> norms_ops() { return table; }

}  // namespace kiln::detail::onnx
