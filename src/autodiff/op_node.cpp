#include "autodiff/op_node.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "autodiff/modes.hpp"
#include "autodiff/rules/families.hpp"
#include "autodiff/step.hpp"
#include "autodiff/tape.hpp"

namespace kiln::detail::autodiff {
namespace {

const Variable& variable_in(const ops::Handle& handle) { return static_cast<const Variable&>(*handle); }

Node::Edges edges_of(std::span<const ops::Handle> inputs) {
  Node::Edges edges;
  for (const ops::Handle& input : inputs) edges.push_back(variable_in(input).edge);
  return edges;
}

/// Copies the tensors in `mask` to their positions in `saved`.
template <class Get>
void save(SmallVector<Saved, 2>& saved, unsigned mask, const Get& get) {
  for (std::size_t position = 0; (mask >> position) != 0; ++position) {
    saved.push_back(((mask >> position) & 1U) != 0 ? get(position) : Saved());
  }
}

/// The saved tensors as a rule takes them. In a recorded pass they are joined to the graph at `origin(i)`.
template <class Origin>
AnyTensors restore(SmallVector<Saved, 2>& saved, Step& step, const Origin& origin) {
  AnyTensors tensors;
  for (std::size_t i = 0; i < saved.size(); ++i) {
    Ref<Recipe> recipe = step.is_recorded ? saved[i].recipe : Ref<Recipe>();
    AnyTensor& tensor = tensors.emplace_back(step.recomputed.value_of(std::move(saved[i])));
    if (!step.is_recorded || !tensor.defined()) continue;
    auto variable = Ref<Variable>::make(std::move(tensor), origin(i));
    variable->recipe = std::exchange(recipe, {});
    tensor = {std::move(variable), step.gradients.back().executor()};
  }
  return tensors;
}

}  // namespace

OpNode::OpNode(const ops::Call& call, std::span<const ops::Handle> inputs)
    : Node(edges_of(inputs)), op_(call.op), result_count_(call.results.size()) {
  const ops::Op& op = op_;
  const ops::Primitive* const primitive = primitive_in(op);
  if (primitive != nullptr && !primitive->rules->is_linear && primitive->rules->reads == nullptr)
    saves_ = {bit(inputs.size()) - 1, bit(result_count_) - 1};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    input_specs_.push_back(inputs[i]->spec());
    if (is_kernel()) {
      saved_.inputs.push_back(Saved::of(variable_in(inputs[i]), op));
    } else if (variable_in(inputs[i]).edge.node && primitive == nullptr) {
      saves_ |= saves_for(op, i);
    } else if (variable_in(inputs[i]).edge.node && primitive->rules->reads != nullptr) {
      saves_.inputs |= primitive->rules->reads(i);
    }
  }
  // A rule may name an optional input that this call lacks.
  if (std::cmp_less(inputs.size(), std::bit_width(saves_.inputs))) saves_.inputs &= bit(inputs.size()) - 1;
  save(saved_.inputs, saves_.inputs, [&](std::size_t i) { return Saved::of(variable_in(inputs[i]), op); });
}

void OpNode::save_results(const Handles& results, Executor& below, const Ref<Recipe>& first) {
  save(saved_.results, saves_.results, [&](std::size_t i) {
    return i == 0 && first ? Saved{{}, first} : Saved{AnyTensor(results[i], below), {}};
  });
}

SavedTensors OpNode::give_up_saved(Ref<Recomputer> recomputer, std::size_t position) {
  const std::scoped_lock lock(mutex_);
  if (!saved_.empty()) recomputer_ = std::move(recomputer);
  position_ = position;
  return std::move(saved_);
}

SavedTensors OpNode::take_saved(bool retain) {
  if (!saves_anything()) return {};
  std::unique_lock lock(mutex_);
  if (!recomputer_) return retain ? saved_ : std::move(saved_);
  const Ref<Recomputer> recomputer = retain ? recomputer_ : std::move(recomputer_);
  lock.unlock();
  return recomputer->recompute(position_);
}

AnyTensors OpNode::backward(Step& step) {
  SavedTensors saved = take_saved(step.retains_graph);
  if (saves_anything() && saved.empty()) refuse_freed(ops::name(op_));
  if (has_joint_rule(op_)) return backward_jointly(saved, step);
  const AnyTensors operands = restore(saved.inputs, step, [&](std::size_t i) { return inputs()[i]; });
  if (Placement::suits(op_, input_specs_[0])) {
    step.placement = {&op_, &input_specs_[0], operands.empty() ? AnyTensor() : operands.back()};
    return AnyTensors::of(step.gradients[0]);
  }
  const AnyTensors results =
      restore(saved.results, step, [&](std::size_t i) { return i == 0 ? Edge{step.node} : Edge{}; });

  const RuleContext context{step.gradients[0], operands, results, input_specs_, inputs(), step.is_recorded};
  AnyTensors passed(inputs().size());
  for (std::size_t i = 0; i < passed.size(); ++i) {
    if (step.wanted[i]) passed[i] = gradient_of(op_, context, i);
  }
  return passed;
}

AnyTensors OpNode::backward_jointly(SavedTensors& saved, Step& step) const {
  const AnyTensors operands = restore(saved.inputs, step, [&](std::size_t i) { return inputs()[i]; });
  AnyTensors results = restore(saved.results, step, [&](std::size_t i) { return Edge{step.node, i}; });
  for (AnyTensor& result : results) {
    if (step.is_recorded && !is_floating(result.dtype())) result = Graph::detach(result);
  }
  step.gradients.resize(result_count_);
  return joint_gradients(op_, {operands, results, step.gradients, step.wanted});
}

bool OpNode::is_transpose() const {
  const auto* const permute = std::get_if<ops::Permute>(&op_);
  return permute != nullptr && permute->axes[-2] == permute->axes.rank() - 1;
}

[[gnu::flatten]] Handles run(Executor& below, const ops::Call& call, std::span<ops::Handle> inputs,
                             Strategy strategy) {
  const auto is_tracked = [](const ops::Handle& input) {
    return static_cast<bool>(variable_in(input).edge.node);
  };
  if (rule_scope != nullptr) {
    for (const ops::Handle& input : inputs) rule_scope->check(variable_in(input));
  }
  const std::span may_have_gradients =
      std::span(call.results)
          .first(call.results.size() > 1 && has_joint_rule(call.op) ? call.results.size() : 1);
  Ref<OpNode> node;
  Ref<Recipe> recipe;
  if (std::ranges::any_of(inputs, is_tracked) &&
      std::ranges::any_of(may_have_gradients, is_floating, &TensorSpec::dtype) && grad_enabled) {
    node = Ref<OpNode>::make(call, inputs);
    if (open_tape == nullptr) {
      recipe = chosen_strategy.value_or(strategy) == Strategy::balanced
                   ? Recipe::if_smaller(*node, call, inputs)
                   : Recipe::if_free(*node, node->saves(), call, inputs, below);
    }
  }
  if (open_tape != nullptr) open_tape->add_op(below, call, inputs, node);

  // This drops a variable that only the call holds, so that the backend sees the last reference.
  for (ops::Handle& input : inputs) input = variable_in(input).value.handle();
  Handles results = below.run(call, inputs);
  if (recipe) recipe->keep_statistics(results, below);
  if (node) node->save_results(results, below, recipe);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const bool has_gradient = i < may_have_gradients.size() && is_floating(call.results[i].dtype);
    auto variable =
        Ref<Variable>::make(AnyTensor(std::move(results[i]), below), has_gradient ? Edge{node, i} : Edge{});
    if (recipe) variable->recipe = std::exchange(recipe, {});
    results[i] = std::move(variable);
  }
  if (open_tape != nullptr) open_tape->stamp(results);
  return results;
}

}  // namespace kiln::detail::autodiff
