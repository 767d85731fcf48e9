#include <algorithm>
#include <mutex>
#include <utility>

#include "autodiff/rules.hpp"
#include "core/fail.hpp"
#include "kiln/autodiff/no_grad.hpp"

namespace kiln::detail::autodiff {
namespace {

using Saved = SmallVector<AnyTensor, 2>;

const Variable& variable_in(const ops::Handle& handle) { return static_cast<const Variable&>(*handle); }

/// Copies the tensors in `mask` to their positions in `saved`.
template <class Get>
void save(Saved& saved, unsigned mask, const Get& get) {
  for (std::size_t position = 0; (mask >> position) != 0; ++position) {
    saved.push_back(((mask >> position) & 1U) != 0 ? get(position) : AnyTensor());
  }
}

/// The node of an op. Only the op's first result is differentiable.
class OpNode final : public Node {
 public:
  OpNode(const ops::Op& op, std::span<const ops::Handle> inputs) : Node(edges_of(inputs)), op_(op) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      input_specs_.push_back(inputs[i]->spec());
      if (variable_in(inputs[i]).edge.node) saves_ |= saves_for(op, i);
    }
    save(inputs_, saves_.inputs, [&](std::size_t i) { return variable_in(inputs[i]).value; });
  }

  void save_results(const Handles& results, Executor& below) {
    save(results_, saves_.results, [&](std::size_t i) { return AnyTensor(results[i], below); });
  }

  AnyTensors backward(AnyTensors gradients, bool retain) override {
    const auto [saved_inputs, saved_results] = take_saved(retain);
    const RuleContext context{gradients[0], saved_inputs, saved_results, input_specs_, inputs()};
    AnyTensors passed(inputs().size());
    for (std::size_t i = 0; i < passed.size(); ++i) {
      if (inputs()[i].node) passed[i] = gradient_of(op_, context, i);
    }
    return passed;
  }

  bool is_transpose() const override {
    const auto* const permute = std::get_if<ops::Permute>(&op_);
    return permute != nullptr && permute->axes[-2] == permute->axes.rank() - 1;
  }

 private:
  static Edges edges_of(std::span<const ops::Handle> inputs) {
    Edges edges;
    for (const ops::Handle& input : inputs) edges.push_back(variable_in(input).edge);
    return edges;
  }

  std::pair<Saved, Saved> take_saved(bool retain) {
    const std::scoped_lock lock(mutex_);
    if ((saves_.inputs != 0 || saves_.results != 0) && inputs_.empty() && results_.empty()) {
      fail("backward: an earlier backward freed what {} saved; give that one {{.retain_graph = true}}",
           ops::name(op_));
    }
    if (retain) return {inputs_, results_};
    return {std::exchange(inputs_, {}), std::exchange(results_, {})};
  }

  ops::Op op_;
  SmallVector<TensorSpec, 2> input_specs_;
  Saves saves_;
  /// Threads may run backward through one graph at once.
  std::mutex mutex_;
  Saved inputs_;
  Saved results_;
};

}  // namespace

Handles run(Executor& below, const ops::Call& call, std::span<ops::Handle> inputs) {
  const auto is_tracked = [](const ops::Handle& input) {
    return static_cast<bool>(variable_in(input).edge.node);
  };
  Ref<OpNode> node;
  if (std::ranges::any_of(inputs, is_tracked) && is_floating(call.results[0].dtype) && is_grad_enabled()) {
    node = Ref<OpNode>::make(call.op, inputs);
  }

  // This drops a variable that only the call holds, so that the backend sees the last reference.
  for (ops::Handle& input : inputs) input = variable_in(input).value.handle();
  Handles results = below.run(call, inputs);
  if (node) node->save_results(results, below);
  for (ops::Handle& result : results)
    result = Ref<Variable>::make(AnyTensor(std::move(result), below), Edge{std::exchange(node, {})});
  return results;
}

}  // namespace kiln::detail::autodiff
