#include "autodiff/composite_rules.hpp"

namespace kiln::detail::autodiff {
namespace {

Saves reads(const Softmax& /*op*/, std::size_t /*input*/) { return {.results = bit(0)}; }
AnyTensor rule(const Softmax& op, const RuleContext& c, std::size_t /*input*/) {
  return run(SoftmaxGrad{op}, c.gradient, c.results[0]);
}

Saves reads(const CrossEntropy& /*op*/, std::size_t /*input*/) { return {bit(0) | bit(1), bit(1) | bit(2)}; }
AnyTensor rule(const CrossEntropy& op, const RuleContext& c, std::size_t /*input*/) {
  return run(CrossEntropyGrad{op}, c.gradient, c.inputs[0], c.inputs[1], c.results[1], c.results[2]);
}

}  // namespace

Saves saves(const Composite& op, std::size_t input) {
  return std::visit(
      [&](const auto& known) -> Saves {
        if constexpr (requires { reads(known, input); }) return reads(known, input);
        refuse(op);
      },
      op);
}

AnyTensor gradient(const Composite& op, const RuleContext& c, std::size_t input) {
  return std::visit(
      [&](const auto& known) -> AnyTensor {
        if constexpr (requires { rule(known, c, input); }) return rule(known, c, input);
        refuse(op);
      },
      op);
}

}  // namespace kiln::detail::autodiff
