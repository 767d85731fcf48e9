#include "autodiff/public_ops.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a function, and the rest are shapes.
#define UNARY(name) OP(#name, kiln::name(x[0]), {2, 3})
#define BINARY(name) OP(#name, kiln::name(x[0], x[1]), {2, 3}, {3})
#define OPERATOR(sign) OP("operator" #sign, x[0] sign x[1], {2, 3}, {3})
#define ASSIGNMENT(sign) OP("operator" #sign, [&](T y) { return y sign x[1]; }(x[0]), {2, 3}, {3})
// Inputs on both sides of each bend.
#define ACTIVATION(name) OP(#name, name(x[0] * 16 - 8), {4, 5})
#define LOSS(name) OP(#name, name(x[0] * 4, x[1]), {2, 3}, {2, 3})
// NOLINTEND(bugprone-macro-parentheses)

namespace kiln::test {
namespace {

using T = Tensor<>;

T places() { return tensor({{2, 0, 2}, {1, 1, 0}}); }
T mask() { return tensor({true, false, true}); }
T joined(const RecurrenceResult<>& result) { return cat({result.output, result.state}, 2); }

}  // namespace

const std::vector<OpCall>& differentiable_ops() {
  // clang-format off
  static const std::vector<OpCall> ops = {
      OPERATOR(+), OPERATOR(-), OPERATOR(*), OPERATOR(/), OPERATOR(%),
      ASSIGNMENT(+=), ASSIGNMENT(-=), ASSIGNMENT(*=), ASSIGNMENT(/=),
      UNARY(neg), UNARY(square), UNARY(abs), UNARY(sign), UNARY(floor), UNARY(ceil), UNARY(trunc),
      UNARY(round), UNARY(reciprocal), UNARY(sqrt), UNARY(rsqrt), UNARY(exp), UNARY(exp2), UNARY(expm1),
      UNARY(log), UNARY(log2), UNARY(log10), UNARY(log1p), UNARY(sin), UNARY(cos), UNARY(tan), UNARY(asin),
      UNARY(acos), UNARY(atan), UNARY(sinh), UNARY(cosh), UNARY(tanh), UNARY(asinh), UNARY(atanh), UNARY(erf),
      UNARY(erfc),
      BINARY(add), BINARY(sub), BINARY(mul), BINARY(div), BINARY(floor_divide), BINARY(remainder),
      BINARY(fmod), BINARY(maximum), BINARY(minimum), BINARY(pow), BINARY(logaddexp), BINARY(atan2),
      ACTIVATION(relu), ACTIVATION(relu6), ACTIVATION(hardtanh), ACTIVATION(leaky_relu), ACTIVATION(elu),
      ACTIVATION(celu), ACTIVATION(selu), ACTIVATION(gelu), ACTIVATION(sigmoid), ACTIVATION(logsigmoid),
      ACTIVATION(hardsigmoid), ACTIVATION(silu), ACTIVATION(hardswish), ACTIVATION(mish),
      ACTIVATION(softplus), ACTIVATION(softsign),
      OP("gelu", gelu(x[0] * 4 - 2, Approximate::tanh), {2, 3}),
      OP("prelu", prelu(x[0] - 0.5, x[1]), {2, 3}, {3}),
      OP("glu", glu(x[0], 0), {2, 3}),
      OP("operator-", -x[0], {2, 3}),
      OP("acosh", acosh(x[0] + 1), {2, 3}),
      OP("round", round(x[0], 1), {2, 3}),
      OP("div", div(x[0], x[1], RoundingMode::trunc), {2, 3}, {3}),
      OP("lerp", lerp(x[0], x[1], x[2]), {2, 3}, {3}, {2, 1}),
      OP("where", where(mask(), x[0], x[1]), {2, 3}, {3}),
      OP("masked_fill", masked_fill(x[0], mask(), x[1]), {2, 3}, {}),
      OP("clamp", clamp(x[0], x[1] * 0.6, x[2] * 0.6 + 0.4), {4, 5}, {5}, {5}),

      UNARY(sum), UNARY(mean), UNARY(prod), UNARY(var), UNARY(std), UNARY(logsumexp), UNARY(amax),
      UNARY(amin), UNARY(max), UNARY(min),
      OP("max", max(x[0], 1).values, {2, 3}),
      OP("min", min(x[0], 1).values, {2, 3}),
      OP("cumsum", cumsum(x[0], 1), {2, 3}),
      OP("cumprod", cumprod(x[0], 1), {2, 3}),
      OP("softmax", softmax(x[0], 1), {2, 3}),
      OP("log_softmax", log_softmax(x[0], 1), {2, 3}),
      OP("sort", sort(x[0]).values, {2, 3}),
      OP("topk", topk(x[0], 2).values, {2, 3}),

      OP("to", x[0].to(DType::f64), {2, 3}),
      OP("to", x[0].to(Device("cpu-nofusion")).to(default_device()), {2, 3}),
      OP("reshape", x[0].reshape({3, 2}), {2, 3}),
      OP("flatten", x[0].flatten(), {2, 3}),
      OP("unsqueeze", x[0].unsqueeze(1), {2, 3}),
      OP("permute", x[0].permute({1, 0}), {2, 3}),
      OP("transpose", x[0].transpose(0, 1), {2, 3}), OP("t", x[0].t(), {2, 3}), OP("mT", x[0].mT(), {2, 3}),
      OP("unflatten", x[0].unflatten(0, {2, 3}), {6}), OP("reshape_as", x[0].reshape_as(places()), {6}),
      OP("expand_as", x[0].expand_as(places()), {3}),
      OP("index_put", index_put(x[0], {Slice{}, tensor({2, 2})}, x[1], true), {2, 3}, {2, 2}),
      OP("expand", x[0].expand({2, 2, 3}), {2, 3}),
      OP("slice", x[0].slice(1, 0, 3, 2), {2, 3}),
      OP("select", x[0].select(1, 2), {2, 3}),
      OP("unfold", x[0].unfold(1, 2, 1), {2, 3}),
      OP("require_grad", x[0].require_grad(), {2, 3}),
      OP("retain_grad", x[0].retain_grad(), {2, 3}),
      OP("squeeze", x[0].squeeze(), {2, 1}),
      OP("operator[]", (x[0][{ellipsis, Slice{1}}]), {2, 3}),
      OP("operator[]", x[0][places()], {3, 2}),
      OP("operator[]", x[0][mask()], {3, 2}),
      OP("broadcast_to", broadcast_to(x[0], {2, 2, 3}), {2, 3}),
      OP("narrow", narrow(x[0], 1, 1, 2), {2, 3}),
      OP("split", split(x[0], 2, 1)[1], {2, 3}),
      OP("chunk", chunk(x[0], 2)[1], {2, 3}),
      OP("flip", flip(x[0], 1), {2, 3}),
      OP("roll", roll(x[0], 2), {2, 3}),
      OP("tile", tile(x[0], {2, 2}), {2, 3}),
      OP("repeat_interleave", repeat_interleave(x[0], 2), {2, 3}),
      OP("repeat_interleave", repeat_interleave(x[0], tensor({2, 0, 1}), 1), {2, 3}),
      OP("gather", gather(x[0], 1, places()), {2, 3}),
      OP("index_select", index_select(x[0], 1, places()[0]), {2, 3}),
      OP("masked_select", masked_select(x[0], mask()), {2, 3}),
      UNARY(diagonal), UNARY(tril), UNARY(triu),
      OP("cat", cat(x, 1), {2, 3}, {2, 3}),
      OP("stack", stack(x, 1), {2, 3}, {2, 3}),
      OP("slice_scatter", slice_scatter(x[0], x[1], 0, 1), {2, 3}, {1, 3}),
      OP("slice_scatter", slice_scatter(x[0], x[1], {0, Slice{1}}), {2, 3}, {1}),
      OP("scatter", scatter(x[0], 1, places(), x[1]), {2, 3}, {2, 3}),
      OP("scatter_add", scatter_add(x[0], 1, places(), x[1]), {2, 3}, {2, 3}),
      OP("index_add", index_add(x[0], 1, places()[0], x[1], 2), {2, 3}, {2, 3}),

      OP("matmul", matmul(x[0], x[1]), {2, 3}, {3}),
      OP("linear", linear(x[0], x[1], x[2]), {2, 3}, {4, 3}, {4}),
      OP("outer", outer(x[0], x[1]), {2}, {3}),
      OP("einsum", einsum("ii,ij,j->ji", x), {2, 2}, {2, 3}, {3}),
      OP("conv1d", conv1d(x[0], x[1], x[2]), {1, 2, 3}, {2, 2, 2}, {2}),
      OP("conv_transpose1d", conv_transpose1d(x[0], x[1], x[2]), {1, 2, 3}, {2, 2, 2}, {2}),
      OP("max_pool1d", max_pool1d(x[0], 2), {2, 3}),
      OP("max_pool1d_with_indices", max_pool1d_with_indices(x[0], 2).values, {2, 3}),
      OP("avg_pool1d", avg_pool1d(x[0], 2), {2, 3}),
      OP("adaptive_avg_pool1d", adaptive_avg_pool1d(x[0], 2), {2, 3}),
      OP("conv2d", conv2d(x[0], x[1], x[2]), {1, 2, 3, 3}, {2, 2, 2, 2}, {2}),
      OP("conv_transpose2d", conv_transpose2d(x[0], x[1], x[2]), {1, 2, 3, 3}, {2, 2, 2, 2}, {2}),
      OP("max_pool2d", max_pool2d(x[0], 2), {2, 3, 3}),
      OP("max_pool2d_with_indices", max_pool2d_with_indices(x[0], 2).values, {2, 3, 3}),
      OP("avg_pool2d", avg_pool2d(x[0], 2), {2, 3, 3}),
      OP("adaptive_avg_pool2d", adaptive_avg_pool2d(x[0], 2), {2, 3, 3}),
      OP("conv3d", conv3d(x[0], x[1], x[2]), {1, 2, 3, 3, 3}, {2, 2, 2, 2, 2}, {2}),
      OP("conv_transpose3d", conv_transpose3d(x[0], x[1], x[2]), {1, 2, 3, 3, 3}, {2, 2, 2, 2, 2}, {2}),
      OP("max_pool3d", max_pool3d(x[0], 2), {2, 3, 3, 3}),
      OP("max_pool3d_with_indices", max_pool3d_with_indices(x[0], 2).values, {2, 3, 3, 3}),
      OP("avg_pool3d", avg_pool3d(x[0], 2), {2, 3, 3, 3}),
      OP("adaptive_avg_pool3d", adaptive_avg_pool3d(x[0], 2), {2, 3, 3, 3}),

      OP("layer_norm", layer_norm(x[0], 3, x[1], x[2]), {2, 3}, {3}, {3}),
      OP("rms_norm", rms_norm(x[0], 3, x[1]), {2, 3}, {3}),
      OP("group_norm", group_norm(x[0], 2, x[1], x[2]), {2, 2, 3}, {2}, {2}),
      OP("batch_norm", batch_norm(x[0], {}, {}, x[1], x[2], {.training = true}), {4, 2}, {2}, {2}),
      LOSS(mse_loss), LOSS(l1_loss), LOSS(smooth_l1_loss), LOSS(huber_loss), LOSS(kl_div),
      LOSS(cross_entropy), LOSS(binary_cross_entropy_with_logits),
      OP("cross_entropy", cross_entropy(x[0], tensor({2, 0})), {2, 3}),
      OP("nll_loss", nll_loss(x[0], tensor({2, 0})), {2, 3}),
      OP("pad", pad(x[0], {1, 2}), {2, 3}),
      OP("interpolate", interpolate(x[0], {.size = 5, .mode = Interpolation::linear}), {1, 2, 3}),
      OP("grid_sample", grid_sample(x[0], x[1]), {1, 2, 3, 3}, {1, 2, 2, 2}),
      OP("pixel_shuffle", pixel_shuffle(x[0], 2), {4, 1, 2}),
      OP("pixel_unshuffle", pixel_unshuffle(x[0], 2), {1, 2, 4}),
      OP("embedding", embedding(places(), x[0]), {3, 2}),
      OP("rotary_embedding", rotary_embedding(x[0], x[1]), {3, 4}, {3}),
      OP("dropout", (manual_seed(1), dropout(x[0])), {4, 5}),
      OP("scaled_dot_product_attention", scaled_dot_product_attention(x[0], x[1], x[2]),
         {2, 3}, {4, 3}, {4, 2}),
      OP("linear_recurrence", joined(linear_recurrence(x[0], x[1], x[2], x[3], x[4])),
         {1, 2, 3, 2}, {1, 2, 3, 2}, {1, 1, 3, 2}, {1, 2, 2, 2}, {2}),
  };
  // clang-format on
  return ops;
}

const std::vector<OpCall>& ops_without_gradients() {
  // clang-format off
  static const std::vector<OpCall> ops = {
      OPERATOR(==), OPERATOR(!=), OPERATOR(<), OPERATOR(<=), OPERATOR(>), OPERATOR(>=),
      BINARY(eq), BINARY(ne), BINARY(lt), BINARY(le), BINARY(gt), BINARY(ge), BINARY(logical_and),
      BINARY(logical_or), BINARY(logical_xor),
      UNARY(isnan), UNARY(isinf), UNARY(isfinite), UNARY(logical_not), UNARY(all), UNARY(any), UNARY(argmax),
      UNARY(argmin), UNARY(argsort), UNARY(nonzero), UNARY(zeros_like), UNARY(ones_like), UNARY(rand_like),
      UNARY(randn_like), UNARY(bernoulli),
      OP("full_like", full_like(x[0], 2), {2, 3}),
      OP("randint_like", randint_like(x[0], 5), {2, 3}),
      OP("multinomial", multinomial(x[0], 2), {2, 3}),
      UNARY(sample_logits),
      UNARY(quantize),
      OP("quantized_values", quantized_values(quantize(x[0])), {2, 3}),
      OP("quantized_scales", quantized_scales(quantize(x[0])), {2, 3}),
      OP("dequantize", dequantize(quantize(x[0])), {2, 3}),
      OP("detach", x[0].detach(), {2, 3}),
      OP("to", x[0].to(DType::i32), {2, 3}),
  };
  // clang-format on
  return ops;
}

const std::vector<std::string>& ops_without_real_inputs() {
  // clang-format off
  static const std::vector<std::string> names = {
      "tensor", "full", "zeros", "ones", "eye", "linspace", "arange", "rand", "randn", "randint", "randperm",
      "from_blob", "one_hot", "operator&", "operator|", "operator^", "operator~", "operator!", "operator<<", "operator>>",
      "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "bitwise_left_shift", "bitwise_right_shift",
  };
  // clang-format on
  return names;
}

}  // namespace kiln::test
