#include "kiln/tensor/attention.hpp"

#include <cmath>

#include "io/onnx/file/elements.hpp"
#include "io/onnx/ops/common.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace kiln::detail::onnx {
namespace {

/// What happens to the scores between their product and the softmax. Each step has one input.
enum class Step : std::uint8_t { multiply, divide, add, keep, hide };

/// A score is lost in the rounding of a sum with so low a number, so adding the number is the same as putting
/// it in the score's place.
constexpr double highest_fill = -1e18;

/// Collects the steps into a scale and a mask.
struct Scores {
  /// Returns false for a step that these cannot express.
  bool apply(const Call& call, Step step, int input, double fill) {
    if (step == Step::multiply || step == Step::divide) {
      const Value& factor = call.value(input);
      if (!factor.is_on_host() || factor.shape().numel() != 1 || factor.shape().rank() > 2 || mask.defined())
        return false;
      scale = step == Step::multiply ? scale * factor.scalar().real() : scale / factor.scalar().real();
      return std::isfinite(scale) && scale > 0;
    }
    if (!broadcasts_to(call.shape(input), shape)) return false;
    if (step == Step::keep && fill == -infinity && !mask.defined()) {
      mask = call.compact(input);
      return true;
    }
    if (mask.defined() && mask.dtype() == DType::boolean) mask = where(mask, 0.0, -infinity);
    if (step == Step::add) {
      mask = mask.defined() ? mask + call.compact(input) : call.compact(input);
    } else {
      const Operand kept = mask.defined() ? Operand(widen(mask)) : Operand(0.0);
      mask = step == Step::keep ? where(call.compact(input), kept, fill)
                                : where(call.compact(input), fill, kept);
    }
    return true;
  }

  Shape shape;
  double scale = 1;
  AnyTensor mask = {};
};

/// The inputs are the query, the transposed key, the value, one for each step, and dropout's two. Only the
/// definition reads any others.
Results run_attention(Call& call) {
  const Shape& of_query = call.shape(0);
  const int rank = of_query.rank();
  if (rank < 2 || call.shape(1).rank() != rank || call.shape(2).rank() != rank || !is_floating(call.dtype(0)))
    return {};
  const std::optional<Shape> batch =
      try_broadcast(sub_shape(of_query, 0, rank - 2), sub_shape(call.shape(1), 0, rank - 2));
  if (!batch || (call.integer("axis") != -1 && call.integer("axis") != rank - 1)) return {};

  Scores scores{concat_shapes(*batch, {of_query[-2], call.shape(1)[-1]})};
  const Integers steps = call.integers("steps");
  const auto fills = call.attribute<std::vector<double>>("fills");
  const int count = static_cast<int>(steps.size());
  for (int i = 0; i < count; ++i) {
    if (!scores.apply(call, static_cast<Step>(steps[i]), 3 + i, fills[i])) return {};
  }
  const bool drops = call.has(count + 4) && call.integer(count + 4) != 0 && call.frame().is_training();
  AnyTensor query = call[0];
  AnyTensor key = transpose(call[1], -2, -1);
  AnyTensor value = call[2];
  cast_alike(query, key, value);
  return attention(std::move(query), std::move(key), std::move(value),
                   {scores.mask, drops ? call.real(count + 3, 0.5) : 0, false, scores.scale, false, 0});
}

constexpr Operator attention_op{"attention", run_attention, on_device};

/// Walks back from the attention weights to the product of the query and the key.
class Walk {
 public:
  Walk(const Matcher& graph, Slot weights) : graph_(graph), at_(weights) {}

  std::optional<Node> finish(Slot value) {
    while (pass_cast() || pass_guard() || pass_dropout()) {
    }
    const Node* const softmax = graph_.made_by(at_, "Softmax");
    if (softmax == nullptr) return std::nullopt;
    at_ = softmax->inputs[0];
    while (steps_.size() < most_steps && (pass_cast() || pass_scale(at_) || pass_sum() || pass_fill())) {
    }
    const Node* const product = graph_.made_by(at_, "MatMul", 2);
    if (product == nullptr) return std::nullopt;
    Slots inputs{product->inputs[0], product->inputs[1], value};
    for (const int factor : {0, 1}) {
      if (graph_.is_read_once(inputs[factor])) pass_scale(inputs[factor]);
    }
    inputs.insert(inputs.end(), operands_.rbegin(), operands_.rend());
    dropout_.resize(2, absent);
    inputs.insert(inputs.end(), dropout_.begin(), dropout_.end());
    inputs.insert(inputs.end(), shared_.begin(), shared_.end());
    return Node{.op = &attention_op,
                .inputs = std::move(inputs),
                .attributes = {{"axis", softmax->integer("axis", softmax->opset < 13 ? 1 : -1)},
                               {"steps", Integers(steps_.rbegin(), steps_.rend())},
                               {"fills", std::vector<double>(fills_.rbegin(), fills_.rend())}}};
  }

 private:
  static constexpr std::size_t most_steps = 8;

  bool take(Slot& at, Slot before, Step step, Slot operand, double fill = 0) {
    at = before;
    steps_.push_back(static_cast<std::int64_t>(step));
    operands_.push_back(operand);
    fills_.push_back(fill);
    return true;
  }

  /// The big op keeps its scores in f32, whatever the model casts them to.
  bool pass_cast() {
    const Node* const cast = graph_.made_by(at_, "Cast");
    if (cast == nullptr || !is_floating(ElementType::numbered(cast->integer("to", 1)).dtype())) return false;
    at_ = cast->inputs[0];
    return true;
  }

  /// `where(isnan(p), 0, p)` gives zeros for a query whose keys are all hidden, as the big op does.
  bool pass_guard() {
    const Node* const choice = graph_.made_by(at_, "Where", 3);
    const Node* const test = choice != nullptr ? graph_.made_by(choice->inputs[0], "IsNaN") : nullptr;
    if (test == nullptr || test->inputs[0] != choice->inputs[2] || graph_.number(choice->inputs[1]) != 0)
      return false;
    at_ = choice->inputs[2];
    return true;
  }

  bool pass_dropout() {
    const Node* const dropout = graph_.made_by(at_, "Dropout");
    if (dropout == nullptr || !dropout_.empty()) return false;
    dropout_.assign(dropout->inputs.begin() + 1, dropout->inputs.end());
    at_ = dropout->inputs[0];
    return true;
  }

  bool pass_scale(Slot& at) {
    if (const Node* const quotient = graph_.made_by(at, "Div", 2);
        quotient != nullptr && graph_.is_static(quotient->inputs[1]))
      return take(at, quotient->inputs[0], Step::divide, quotient->inputs[1]);
    for (const auto& [rest, factor] : either_way(graph_.made_by(at, "Mul", 2))) {
      if (graph_.is_static(factor)) return take(at, rest, Step::multiply, factor);
    }
    return false;
  }

  bool pass_sum() {
    for (const auto& [rest, mask] : either_way(graph_.made_by(at_, "Add", 2))) {
      if (!leads_to_product(rest, 0)) continue;
      // A bool mask is a quarter of the size of the sum that PyTorch turns it into.
      const Node* const choice = graph_.made_by(mask, "Where", 3);
      if (choice != nullptr && graph_.number(choice->inputs[1]) == 0 &&
          graph_.number(choice->inputs[2]) == -infinity) {
        if (!graph_.is_read_once(mask)) shared_.push_back(mask);
        return take(at_, rest, Step::keep, choice->inputs[0], -infinity);
      }
      return take(at_, rest, Step::add, mask);
    }
    return false;
  }

  bool pass_fill() {
    const Node* const choice = graph_.made_by(at_, "Where", 3);
    for (const int filled : {1, 2}) {
      const double fill = choice != nullptr ? graph_.number(choice->inputs[filled]).value_or(0) : 0;
      if (fill <= highest_fill)
        return take(at_, choice->inputs[3 - filled], filled == 1 ? Step::hide : Step::keep, choice->inputs[0],
                    fill);
    }
    return false;
  }

  /// Tells the scores from the mask in a sum.
  bool leads_to_product(Slot value, int depth) const {
    if (depth == 5 || !graph_.is_read_once(value) || graph_.is_static(value)) return false;
    if (graph_.made_by(value, "MatMul", 2) != nullptr) return true;
    for (const std::string_view op : {"Add", "Mul", "Div", "Where", "Cast"}) {
      if (const Node* const node = graph_.made_by(value, op))
        return node->inputs.size() <= 3 && std::ranges::any_of(node->inputs, [&](Slot input) {
                 return leads_to_product(input, depth + 1);
               });
    }
    return false;
  }

  const Matcher& graph_;
  Slot at_;
  /// From the last step to the first.
  Integers steps_;
  Slots operands_;
  std::vector<double> fills_;
  Slots dropout_;
  /// The masks that other layers read too, so that their nodes stay outside the definition.
  Slots shared_;
};

}  // namespace

std::optional<Node> match_attention(const Matcher& graph, Slot result) {
  const Node* const product = graph.made_by(result, "MatMul", 2);
  return product != nullptr ? Walk(graph, product->inputs[0]).finish(product->inputs[1]) : std::nullopt;
}

}  // namespace kiln::detail::onnx
