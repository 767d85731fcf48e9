#include "io/onnx/ops/common.hpp"

namespace kiln::detail::onnx {
namespace {

Reduction reduction_of(const Call& call) {
  const std::string_view name = call.choice("reduction", {"mean", "sum", "none"});
  return name == "mean" ? Reduction::mean : name == "sum" ? Reduction::sum : Reduction::none;
}

AnyTensor negative_log_likelihood(const Call& call, const AnyTensor& logs) {
  return nll_loss(logs, cast(call[1], DType::i64), like(logs, call.optional(2)),
                  call.integer("ignore_index", std::numeric_limits<std::int64_t>::min()), reduction_of(call));
}

Results softmax_cross_entropy(Call& call) {
  const AnyTensor logs = softmax(cast_up(call[0]), 1, true);
  return {negative_log_likelihood(call, logs), logs};
}

constexpr Operator table[] = {
    {"NegativeLogLikelihoodLoss",
     [](Call& call) -> Results { return negative_log_likelihood(call, cast_up(call[0])); }, pure, 0, at(2)},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, pure, 0, at(2)},
};

}  // namespace

std::span<const Operator> losses_ops() { return table; }

}  // namespace kiln::detail::onnx
