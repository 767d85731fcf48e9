#include "ops/composites.hpp"

#include "core/fail.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail {
namespace {

using Results = SmallVector<TensorSpec, 4>;

Results results(const Softmax& op, Specs inputs) {
  if (!is_floating(inputs[0]->dtype))
    fail("{}: expected a floating dtype, got {}", name_of(op), inputs[0]->dtype);
  return {*inputs[0]};
}

Results results(const OneOf<SoftmaxGrad, CrossEntropyGrad> auto& /*op*/, Specs inputs) {
  return {*inputs[1]};
}

Results results(const CrossEntropy& /*op*/, Specs inputs) {
  const TensorSpec row{inputs[1]->shape, compute_type(inputs[0]->dtype)};
  return {row, row, row};
}

Results results(const Normalize& op, Specs inputs) {
  const TensorSpec statistic{collapse_axes(inputs[0]->shape, op.axes), compute_type(inputs[0]->dtype)};
  return op.centers ? Results{*inputs[0], statistic, statistic} : Results{*inputs[0], statistic};
}

Results results(const NormalizeGrad& op, Specs inputs) {
  return {op.is_of_weight ? *inputs.back() : *inputs[1]};
}

Results results(const Attention& /*op*/, Specs inputs) {
  const auto& [shape, dtype] = *inputs[0];
  const TensorSpec statistic{with_size(shape, 3, 1), compute_type(dtype)};
  return {{with_size(shape, 3, inputs[2]->shape[3]), dtype}, statistic, statistic};
}

Results results(const AttentionGrad& op, Specs inputs) {
  return op.is_of_mask ? Results{*inputs[3]} : Results{*inputs[0], *inputs[1], *inputs[2]};
}

Results results(const Recurrence& /*op*/, Specs inputs) { return {*inputs[2]}; }

Results results(const TriangularProduct& /*op*/, Specs inputs) { return {*inputs[1]}; }

Results results(const Affine& op, Specs inputs) { return {{op.shape, inputs[0]->dtype}}; }

Results results(const Detach& /*op*/, Specs inputs) { return {*inputs[0]}; }

Results results(const OneOf<SgdUpdate, AdamUpdate, RmsPropUpdate, AdagradUpdate, MuonUpdate> auto& op,
                Specs inputs) {
  const TensorSpec& parameter = *inputs[0];
  if (parameter != *inputs[1] && parameter != TensorSpec{inputs[1]->shape, compute_type(inputs[1]->dtype)}) {
    fail("{}: expected a {} gradient of shape {}, got a {} one of shape {}", name_of(op), parameter.dtype,
         parameter.shape, inputs[1]->dtype, inputs[1]->shape);
  }
  Results updated{parameter};
  for (const TensorSpec* state : inputs.subspan(3)) {
    if (state != inputs.back() && state->shape != parameter.shape) {
      fail("{}: the optimizer's state has shape {}, but the parameter {}", name_of(op), state->shape,
           parameter.shape);
    }
    updated.push_back(*state);
  }
  return updated;
}

}  // namespace

std::string_view name_of(const Composite& op) {
  using Name = std::string_view;
  return std::visit(
      Overloaded{
          [](const Softmax& softmax) -> Name { return softmax.log ? "log_softmax" : "softmax"; },
          [](const SoftmaxGrad&) -> Name { return "softmax_grad"; },
          [](const CrossEntropy&) -> Name { return "cross_entropy"; },
          [](const CrossEntropyGrad&) -> Name { return "cross_entropy_grad"; },
          [](const Normalize& norm) -> Name { return norm.centers ? "norm" : "rms_norm"; },
          [](const NormalizeGrad&) -> Name { return "norm_grad"; },
          [](const Attention&) -> Name { return "attention"; },
          [](const AttentionGrad&) -> Name { return "attention_grad"; },
          [](const Recurrence&) -> Name { return "linear_recurrence"; },
          [](const TriangularProduct&) -> Name { return "triangular_product"; },
          [](const Affine&) -> Name { return "linear"; },
          [](const Detach&) -> Name { return "detach"; },
          [](const SgdUpdate&) -> Name { return "sgd_update"; },
          [](const AdamUpdate& adam) -> Name { return adam.decouples ? "adamw_update" : "adam_update"; },
          [](const RmsPropUpdate&) -> Name { return "rmsprop_update"; },
          [](const AdagradUpdate&) -> Name { return "adagrad_update"; },
          [](const MuonUpdate&) -> Name { return "muon_update"; },
      },
      op);
}

Results results_of(const Composite& op, Specs inputs) {
  return std::visit([&](const auto& known) { return results(known, inputs); }, op);
}

}  // namespace kiln::detail
