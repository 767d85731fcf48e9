#include <map>
#include <optional>
#include <span>
#include <utility>

#include "autodiff/gradient_sum.hpp"
#include "autodiff/marks.hpp"
#include "autodiff/modes.hpp"
#include "autodiff/selection.hpp"
#include "autodiff/step.hpp"
#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "kiln/autodiff/gradients.hpp"
#include "ops/complex.hpp"
#include "ops/operators.hpp"

namespace kiln::detail::autodiff {
namespace {

/// The nodes that have received a gradient and not passed it on. The newest has no consumer left among them,
/// so taking nodes newest first needs no count of dependencies.
class Frontier {
 public:
  struct Entry {
    Ref<Node> node;
    /// One sum for each of the node's results.
    SmallVector<GradientSum, 1> sums;
  };

  bool empty() const { return entries_.empty(); }

  GradientSum& sum_for(const Edge& edge) {
    Entry& entry = entries_[edge.node->sequence()];
    entry.node = edge.node;
    if (entry.sums.size() <= edge.result) entry.sums.resize(edge.result + 1);
    return entry.sums[edge.result];
  }

  /// Whether no gradient will reach the node of that sequence number any more, nor any newer one.
  bool has_passed(std::uint64_t sequence) const { return empty() || entries_.rbegin()->first < sequence; }

  /// Removes and returns the leaf's gradient, which is undefined if it has received none.
  AnyTensor take_gradient_of(const Node& leaf) {
    const auto entry = entries_.extract(leaf.sequence());
    return entry ? entry.mapped().sums[0].take() : AnyTensor();
  }

  Entry take_newest() { return std::move(entries_.extract(std::prev(entries_.end())).mapped()); }

 private:
  std::map<std::uint64_t, Entry> entries_;
};

/// Whether this thread is in a backward pass. A nested pass leaves the all-reduce to the outer one.
constinit thread_local bool is_in_pass = false;

/// One call of backward. It shares nothing with another, so passes may nest and run side by side.
class Pass {
 public:
  Pass(const AnyTensor& root, const BackwardOptions& options)
      : root_(variable_of(root).edge), options_(options) {
    if (options.inputs.keys) {
      selection_.emplace(root_, *options.inputs.keys);
      GradientsAccess::mark_as_selection(result_);
    }
    if (!is_in_pass) marked_ = MarkedLeaves::behind(root, selection_ ? &*selection_ : nullptr);
    if (marked_.reducer && options.create_graph && !options.skip_reduction) {
      fail(
          "backward: the reduction of the distributed leaf '{}' cannot be recorded; name other inputs, or "
          "skip the reduction",
          marked_.leaves[0]->id);
    }
  }

  Gradients run(AnyTensor gradient) && {
    const ScopedValue nested(is_in_pass, true);
    if (marked_.reducer) {
      GradientsAccess::reduced(result_) = options_.skip_reduction ? Reduced::not_yet : Reduced::already;
      if (!options_.skip_reduction) round_ = marked_.reducer->begin(marked_.leaves);
    }
    frontier_.sum_for(root_).add(std::move(gradient));
    for (hand_over_complete_leaves(); !frontier_.empty(); hand_over_complete_leaves()) {
      auto [node, sums] = frontier_.take_newest();
      // A leaf's gradient stays in its half type and each reader widens it, which saves a pass per weight.
      const bool is_final = node->inputs().empty() && !options_.create_graph;
      AnyTensors gradients;
      for (GradientSum& sum : sums) gradients.push_back(is_final ? sum.take_unwidened() : sum.take());
      collect(node, gradients, sums);
      pass_on(node, std::move(gradients));
      recomputed_.forget_from(node->sequence());
    }
    if (round_) round_->finish(result_);
    return std::move(result_);
  }

 private:
  /// Reduces complete leaves early: as the oldest nodes they come last, too late to overlap other work.
  void hand_over_complete_leaves() {
    if (!round_) return;
    while (handed_over_ < marked_.leaves.size() && frontier_.has_passed(marked_.last_consumers[handed_over_]))
      round_->take(frontier_.take_gradient_of(*marked_.leaves[handed_over_++]));
  }

  void collect(const Ref<Node>& node, const AnyTensors& gradients, std::span<const GradientSum> sums) {
    const bool is_kept = node->retains_gradients() || (!selection_ && node->inputs().empty());
    if (!is_kept && !selection_) return;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined() || !(is_kept || selection_->names(*node, i))) continue;
      GradientsAccess::insert(result_, {node, i}, gradients[i], sums[i].dtype(), options_.create_graph);
    }
  }

  void pass_on(const Ref<Node>& node, AnyTensors gradients) {
    Step step{node,
              std::move(gradients),
              {},
              options_.retain_graph || options_.create_graph,
              options_.create_graph,
              recomputed_,
              start_};
    const Node::Edges& inputs = node->inputs();
    for (const Edge& input : inputs)
      step.wanted.push_back(input.node && (!selection_ || selection_->needs(*input.node)));
    if (selection_ && !selection_->passes_through(*node)) return;

    AnyTensors passed = node->backward(step);
    // Drop these references, so that a sum can overwrite a gradient that passed through unchanged.
    step.gradients.clear();
    for (std::size_t i = 0; i < passed.size(); ++i) {
      if (!step.wanted[i] || !passed[i].defined()) continue;
      GradientSum& sum = frontier_.sum_for(inputs[i]);
      if (step.placement) {
        sum.add(*step.placement, std::move(passed[i]));
      } else {
        sum.add(std::move(passed[i]));
      }
    }
  }

  const Edge& root_;
  const BackwardOptions& options_;
  const std::uint64_t start_ = graph_clock.fetch_add(1, std::memory_order_relaxed);
  std::optional<Selection> selection_;
  MarkedLeaves marked_;
  std::unique_ptr<Reducer::Round> round_;
  std::size_t handed_over_ = 0;
  Frontier frontier_;
  Recomputed recomputed_;
  Gradients result_;
};

AnyTensor first_gradient(const AnyTensor& root, const AnyTensor* gradient, bool is_recorded) {
  const auto for_pass = [&](const AnyTensor& tensor) {
    return is_recorded ? tensor : variable_of(tensor).value;
  };
  if (gradient == nullptr) {
    if (root.shape().numel() != 1) {
      fail("backward: expected a tensor with one element, got shape {}; reduce it, or pass its gradient",
           root.shape());
    }
    return full(for_pass(root).executor(), root.spec(), 1);
  }
  if (gradient->shape() != root.shape() || &gradient->executor() != &root.executor()) {
    fail("backward: expected a gradient of shape {} on {}, got {} on {}", root.shape(),
         root.executor().name(), gradient->shape(), gradient->executor().name());
  }
  return cast(for_pass(*gradient), root.dtype());
}

}  // namespace

void refuse_freed(std::string_view op) {
  fail("backward: an earlier backward freed what {} saved; give that one {{.retain_graph = true}}", op);
}

Gradients Graph::backward(const AnyTensor& root, const AnyTensor* gradient, const BackwardOptions& options) {
  if (!is_tracked(root)) {
    fail(
        "backward: the tensor is not tracked: no input came from require_grad() or a parameter, or NoGrad "
        "was in force");
  }
  // Recording must be on for `create_graph`, and for custom rules that call backward themselves.
  const ScopedValue recording(grad_enabled, true);
  const Autocast as_recorded(DType::bf16, /*enabled=*/false);
  if (is_complex(root.dtype())) {
    if (gradient == nullptr)
      fail("backward: expected a real tensor, got {}; take its real part or its abs", root.dtype());
    const AnyTensor pairs = view_as_real(cast(*gradient, root.dtype()));
    return backward(view_as_real(root), &pairs, options);
  }
  return Pass(root, options).run(first_gradient(root, gradient, options.create_graph));
}

}  // namespace kiln::detail::autodiff
