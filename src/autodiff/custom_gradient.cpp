#include "kiln/autodiff/custom_gradient.hpp"

#include <algorithm>
#include <memory>
#include <mutex>

#include "autodiff/step.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"

namespace kiln::detail::autodiff {
namespace {

class CustomNode final : public Node {
 public:
  CustomNode(Executor& executor, const AnyTensors& inputs, CustomRule rule)
      : Node(edges_of(inputs)), executor_(executor), rule_(std::make_shared<CustomRule>(std::move(rule))) {
    for (const AnyTensor& input : inputs) expected_.push_back({input.spec(), &input.executor()});
  }

  AnyTensors backward(Step& step) override {
    AnyTensor given = std::move(step.gradients[0]);
    if (!step.is_recorded) given = make_variable(executor_, std::move(given));
    AnyTensors gradients = (*take_rule(step.retains_graph))(std::move(given));
    if (gradients.size() != expected_.size()) {
      fail("custom_gradient: expected the rule to return a gradient for each of {} inputs, got {}",
           expected_.size(), gradients.size());
    }
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      AnyTensor& gradient = gradients[i];
      if (!step.wanted[i] || !gradient.defined()) continue;
      const auto& [spec, executor] = expected_[i];
      if (gradient.shape() != spec.shape || &gradient.executor() != executor) {
        fail("custom_gradient: expected a gradient of shape {} on {} for input {}, got {} on {}", spec.shape,
             executor->name(), i, gradient.shape(), gradient.executor().name());
      }
      gradient = cast(step.is_recorded ? gradient : variable_of(gradient).value, spec.dtype);
    }
    return gradients;
  }

 private:
  struct Input {
    TensorSpec spec;
    Executor* executor;
  };

  static Edges edges_of(const AnyTensors& inputs) {
    Edges edges;
    for (const AnyTensor& input : inputs) edges.push_back(variable_of(input).edge);
    return edges;
  }

  /// What the rule has captured is what this node has saved.
  std::shared_ptr<CustomRule> take_rule(bool retain) {
    const std::scoped_lock lock(mutex_);
    if (!rule_) refuse_freed("custom_gradient");
    return retain ? rule_ : std::move(rule_);
  }

  Executor& executor_;
  SmallVector<Input, 2> expected_;
  Mutex mutex_;
  std::shared_ptr<CustomRule> rule_;
};

}  // namespace

AnyTensor custom_gradient(const AnyTensor& value, const AnyTensors& inputs, CustomRule rule) {
  if (!is_floating(value.dtype()))
    fail("custom_gradient: only floating tensors have gradients, got {}", value.dtype());
  if (std::ranges::none_of(inputs, &Graph::is_tracked) || !is_grad_enabled()) return Graph::detach(value);
  return make_variable(value.executor(), variable_of(value).value,
                       {Ref<CustomNode>::make(value.executor(), inputs, std::move(rule))});
}

}  // namespace kiln::detail::autodiff
