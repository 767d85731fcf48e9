#include "autodiff/saved.hpp"

#include <algorithm>

#include "ops/composite/normalize.hpp"
#include "ops/scopes.hpp"
#include "ops/shape_rules.hpp"
#include "runtime/engine.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::autodiff {
namespace {

/// Bounds the recursion in running and in destroying a recipe. An unfused GELU with its bias is 10 deep.
constexpr int deepest = 24;

/// A recipe keeps its sources alive. These limits admit a gated product with a mask, whose sources other
/// nodes save anyway, but not a long sum.
constexpr std::size_t most_sources = 8;
constexpr std::size_t source_bytes_per_byte = 3;

/// A smaller tensor is not worth the host's time for recording and following a recipe.
constexpr std::int64_t least_free_elements = 1 << 18;

bool is_memory_bound(const ops::Op& op) {
  const auto* const composite = std::get_if<ops::Composite>(&op);
  if (composite != nullptr) return std::holds_alternative<ops::Normalize>(*composite);
  return std::holds_alternative<ops::Map>(op) || is_view(op);
}

/// Whether the op and its gradient run in the kernel that computes their operands.
bool fuses_with_operands(const ops::Op& op) {
  const bool is_loss = std::get_if<ops::CrossEntropy>(std::get_if<ops::Composite>(&op)) != nullptr;
  return is_memory_bound(op) || is_loss || std::holds_alternative<ops::Reduce>(op);
}

bool is_leaf(const Variable& variable) { return variable.edge.node && variable.edge.node->inputs().empty(); }

}  // namespace

Saved Saved::of(const Variable& variable, const ops::Op& reader) {
  const auto* const recipe = static_cast<const Recipe*>(variable.recipe.get());
  if (recipe == nullptr || (recipe->needs_fusion_ && !fuses_with_operands(reader)))
    return {variable.value, {}};
  return {{}, Ref<Recipe>::downcast(variable.recipe)};
}

Ref<Recipe> Recipe::make(const Node& node, Saves saves, const ops::Call& call,
                         std::span<const ops::Handle> inputs) {
  auto recipe = Ref<Recipe>::make();
  recipe->op_ = call.op;
  recipe->sequence_ = node.sequence();
  if (std::get_if<ops::Normalize>(std::get_if<ops::Composite>(&call.op)) != nullptr)
    recipe->norm_ = node.sequence();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& variable = static_cast<const Variable&>(*inputs[i]);
    const Saved& saved = recipe->inputs_.emplace_back(Saved::of(variable, call.op));
    const bool is_read = (saves.inputs & bit(i)) != 0;
    // A gather's index is mostly a broadcast, whose shape says nothing of its memory.
    const bool is_index = i == 1 && std::holds_alternative<ops::Gather>(call.op);
    if (saved.recipe) {
      recipe->depth_ = std::max(recipe->depth_, saved.recipe->depth_ + 1);
      const std::optional<std::uint64_t> norm = saved.recipe->norm_;
      recipe->joins_norms_ |= norm && recipe->norm_ && norm != recipe->norm_ && i > 0;
      if (!recipe->norm_) recipe->norm_ = norm;
      for (const auto& [value, bytes, is_read_anyway] : saved.recipe->sources_)
        recipe->add_source({value, bytes, is_read_anyway || is_read});
    } else if (!is_leaf(variable) && !is_index) {
      recipe->add_source({saved.value.handle().get(), variable.spec().bytes(), is_read});
    }
  }
  std::size_t bytes = 0;
  for (const Source& source : recipe->sources_) bytes += source.bytes;
  const bool pays =
      recipe->sources_.size() <= most_sources && bytes / source_bytes_per_byte < call.results[0].bytes();
  return pays && recipe->depth_ <= deepest ? recipe : Ref<Recipe>();
}

Ref<Recipe> Recipe::if_smaller(const Node& node, const ops::Call& call, std::span<const ops::Handle> inputs) {
  return is_memory_bound(call.op) ? make(node, {}, call, inputs) : Ref<Recipe>();
}

Ref<Recipe> Recipe::if_free(const Node& node, Saves saves, const ops::Call& call,
                            std::span<const ops::Handle> inputs, Executor& below) {
  if (call.results[0].shape.numel() < least_free_elements) return {};
  const bool is_plain_view = is_view(call.op) && !std::holds_alternative<ops::Expand>(call.op) &&
                             !static_cast<const Variable&>(*inputs[0]).recipe;
  if (is_plain_view || (!is_memory_bound(call.op) && !std::holds_alternative<ops::Gather>(call.op)))
    return {};
  // A processor pays for the arithmetic, and a device without fusion for each op's traffic.
  const runtime::Engine* const engine = fuses(below) ? runtime::find_engine(below) : nullptr;
  Ref<Recipe> recipe =
      engine != nullptr && !engine->traits().synchronous ? make(node, saves, call, inputs) : Ref<Recipe>();
  // The statistics of two norms, and of their gradients, do not fit into one thread's registers.
  if (!recipe || recipe->joins_norms_) return {};

  recipe->needs_fusion_ = true;
  std::size_t extra = 0;
  for (const Source& source : recipe->sources_) extra += source.is_read_anyway ? 0 : source.bytes;
  // An op that saves its own result, such as a ReLU, mostly feeds a product, which keeps that result too.
  const std::size_t bytes = call.results[0].bytes();
  return extra <= ((saves.results & bit(0)) != 0 ? bytes / 2 : bytes) + bytes / 8 ? recipe : Ref<Recipe>();
}

void Recipe::keep_statistics(const Handles& results, Executor& below) {
  for (std::size_t i = 1; i < results.size(); ++i) inputs_.push_back({AnyTensor(results[i], below), {}});
}

void Recipe::add_source(const Source& source) {
  Source* const known = std::ranges::find(sources_, source.value, &Source::value);
  if (known == sources_.end()) return sources_.push_back(source);
  known->is_read_anyway = known->is_read_anyway || source.is_read_anyway;
}

AnyTensor Recomputed::follow(const Recipe& recipe) {
  if (const auto known = values_.find(recipe.sequence_); known != values_.end()) return known->second;
  AnyTensors inputs;
  for (const Saved& input : recipe.inputs_) inputs.push_back(value_of(input));
  if (const auto* const norm = std::get_if<ops::Normalize>(std::get_if<ops::Composite>(&recipe.op_)))
    return values_[recipe.sequence_] = normalized(*norm, std::move(inputs));
  return values_[recipe.sequence_] = detail::run(inputs[0].executor(), recipe.op_, inputs)[0];
}

}  // namespace kiln::detail::autodiff
