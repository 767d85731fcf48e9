#include "fusion/prologues.hpp"

#include <algorithm>

#include "fusion/analysis.hpp"
#include "fusion/epilogues.hpp"
#include "fusion/plan_cache.hpp"
#include "ops/fused_nests.hpp"

namespace kiln::detail::fusion {
namespace {

/// A group moves down by at most this many steps, most of which prepare the weight.
constexpr std::size_t farthest_move = 8;

std::ptrdiff_t count_among(const Slots& slots, const Slots& wanted) {
  return std::ranges::count_if(slots, [&](std::size_t slot) { return std::ranges::count(wanted, slot) > 0; });
}

bool suits_prologue(const Plan::Step& step, const Work& work) {
  if (!step.fused || !step.head.empty() || step.is_prologue) return false;
  const auto* const provider = dynamic_cast<const BuiltinProvider*>(step.fused->match->provider.get());
  const auto is_plain = [](const Group::Node& node) {
    return is_cheap(node.call.op) && !has_table(node.call.op);
  };
  const auto updates_cell = [&](std::size_t slot) { return work.slots[slot].update != nullptr; };
  return provider != nullptr && provider->traits.leads_products &&
         std::ranges::all_of(step.fused->match->group.nodes, is_plain) &&
         std::ranges::none_of(step.fused->slots, updates_cell);
}

void join_prologue(std::vector<Plan::Step>& steps, std::size_t product, const Work& work) {
  const Slots factor{product_of(steps[product], work).inputs[0]};
  std::size_t group = product;
  do {
    if (group == 0 || product - group > farthest_move) return;
  } while (count_among(results_of(steps[--group], work), factor) == 0);
  if (!suits_prologue(steps[group], work)) return;

  const Slots results = results_of(steps[group], work);
  for (std::size_t step = group + 1; step <= product; ++step) {
    if (count_among(inputs_of(steps[step], work), results) != (step == product ? 1 : 0)) return;
  }
  steps[group].is_prologue = true;
  const auto at = [&](std::size_t step) { return steps.begin() + static_cast<std::ptrdiff_t>(step); };
  std::rotate(at(group), at(group + 1), at(product));
}

}  // namespace

bool takes_prologue(const ops::Call& call) {
  constexpr std::int64_t most_columns = 128;
  if (!takes_epilogue(call) || !is_matrix_product(call.op)) return false;
  const Shape& shape = call.results[0].shape;
  return (shape.rank() == 2 || !std::holds_alternative<ops::Matmul>(call.op)) && shape[1] <= most_columns;
}

std::vector<bool> factor_ops(const Dependencies& dependencies) {
  const std::vector<Work::Op>& ops = dependencies.work.ops;
  std::vector<bool> is_factor(ops.size());
  for (const Work::Op& product : ops) {
    if (!takes_prologue(product.call)) continue;
    std::size_t op = dependencies.producer[product.inputs[0]];
    if (op != Dependencies::none && std::holds_alternative<ops::Reshape>(ops[op].call.op))
      op = dependencies.producer[ops[op].inputs[0]];
    if (op != Dependencies::none) is_factor[op] = true;
  }
  return is_factor;
}

std::optional<Shape> large_batch_of(const Group& group) {
  const auto reduction = std::ranges::find_if(
      group.nodes, [](const Group::Node& node) { return std::holds_alternative<ops::Reduce>(node.call.op); });
  if (reduction == group.nodes.end()) return std::nullopt;
  const Shape& batch = group.values[reduction->inputs[0]].spec.shape;
  const Shape& totals = reduction->call.results[0].shape;
  const auto is_large_half = [&](const Group::Value& value) {
    return value.spec.shape == batch && is_half(value.spec.dtype) && repays_fusing(value.spec);
  };
  const bool is_per_channel = batch.rank() > 2 && totals.numel() == batch[1] && totals[1] == batch[1];
  return is_per_channel && std::ranges::any_of(group.values, is_large_half) ? std::optional(batch)
                                                                            : std::nullopt;
}

const Work::Op& product_of(const Plan::Step& step, const Work& work) {
  return work.ops[step.head.empty() ? step.ops[0] : step.head[0]];
}

void join_prologues(std::vector<Plan::Step>& steps, const Work& work) {
  for (std::size_t step = 0; step < steps.size(); ++step) {
    if ((!steps[step].fused || !steps[step].head.empty()) &&
        takes_prologue(product_of(steps[step], work).call))
      join_prologue(steps, step, work);
  }
}

}  // namespace kiln::detail::fusion
