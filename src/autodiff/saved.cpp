#include "autodiff/saved.hpp"

#include <algorithm>

#include "ops/shape_rules.hpp"

namespace kiln::detail::autodiff {
namespace {

/// Bounds the recursion in running and in destroying a recipe. An unfused GELU with its bias is 10 deep.
constexpr int deepest = 24;

/// A recipe keeps its sources alive. These limits admit a gated product with a mask, whose sources other
/// nodes save anyway, but not a long sum.
constexpr std::size_t most_sources = 8;
constexpr std::size_t source_bytes_per_byte = 3;

bool is_memory_bound(const ops::Op& op) {
  const auto* const composite = std::get_if<ops::Composite>(&op);
  if (composite != nullptr) return std::holds_alternative<ops::Normalize>(*composite);
  return std::holds_alternative<ops::Map>(op) || is_view(op);
}

bool is_leaf(const Variable& variable) { return variable.edge.node && variable.edge.node->inputs().empty(); }

}  // namespace

Ref<Recipe> Recipe::of(const Node& node, const ops::Call& call, std::span<const ops::Handle> inputs) {
  if (!is_memory_bound(call.op)) return {};
  auto recipe = Ref<Recipe>::make();
  recipe->op_ = call.op;
  recipe->sequence_ = node.sequence();
  for (const ops::Handle& input : inputs) {
    const auto& variable = static_cast<const Variable&>(*input);
    const Saved& saved = recipe->inputs_.emplace_back(Saved::of(variable));
    if (saved.recipe) {
      recipe->depth_ = std::max(recipe->depth_, saved.recipe->depth_ + 1);
      for (const Source& source : saved.recipe->sources_) recipe->add_source(source);
    } else if (!is_leaf(variable)) {
      recipe->add_source({saved.value.handle().get(), variable.spec().bytes()});
    }
  }

  std::size_t bytes = 0;
  for (const Source& source : recipe->sources_) bytes += source.bytes;
  const bool pays =
      recipe->sources_.size() <= most_sources && bytes / source_bytes_per_byte < call.results[0].bytes();
  return pays && recipe->depth_ <= deepest ? recipe : Ref<Recipe>();
}

void Recipe::add_source(const Source& source) {
  if (std::ranges::find(sources_, source.value, &Source::value) == sources_.end()) sources_.push_back(source);
}

AnyTensor Recomputed::follow(const Recipe& recipe) {
  if (const auto known = values_.find(recipe.sequence_); known != values_.end()) return known->second;
  AnyTensors inputs;
  for (const Saved& input : recipe.inputs_) inputs.push_back(value_of(input));
  return values_[recipe.sequence_] = detail::run(inputs[0].executor(), recipe.op_, inputs)[0];
}

}  // namespace kiln::detail::autodiff
