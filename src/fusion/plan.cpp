#include "fusion/plan.hpp"

#include <algorithm>
#include <ranges>

#include "core/bounded_cache.hpp"
#include "core/fail.hpp"

namespace kiln::detail::fusion {
namespace {

void add_results(const Work::Op& op, Slots& slots) {
  for (std::size_t i = 0; i < op.call.results.size(); ++i) slots.push_back(op.first_result + i);
}

Slots slots_of_group(const FusedGroup& fused, const auto& is_wanted) {
  Slots slots;
  for (std::size_t value = 0; value < fused.slots.size(); ++value) {
    if (is_wanted(fused.match->group.values[value])) slots.push_back(fused.slots[value]);
  }
  return slots;
}

/// Notes which inputs a step may hand over. A head's operands are not among them, since it may have to run
/// again.
void mark_inputs(Plan::Step& step, const Work& work) {
  const auto is_dead = [&](std::size_t slot) { return std::ranges::binary_search(step.dead_after, slot); };
  if (step.fused) {
    for (const std::size_t slot : step.fused->slots) {
      step.fused->is_dead_after.push_back(
          is_dead(slot) &&
          (step.head.empty() || std::ranges::count(work.ops[step.head[0]].inputs, slot) == 0));
    }
    step.keeps_product =
        std::ranges::any_of(step.head, [&](std::size_t op) { return !is_dead(work.ops[op].first_result); });
    return;
  }
  const SmallVector<std::size_t, 3>& inputs = work.ops[step.ops[0]].inputs;
  for (const std::size_t* input = inputs.begin(); input != inputs.end(); ++input)
    step.is_last_use.push_back(std::find(input + 1, inputs.end(), *input) == inputs.end() && is_dead(*input));
}

std::string describe(const ops::Call& call) {
  return fmt::format("{} -> {} {}", ops::name(call.op), call.results[0].dtype, call.results[0].shape);
}

}  // namespace

Slots inputs_of(const Plan::Step& step, const Work& work) {
  Slots slots = step.fused
                    ? slots_of_group(*step.fused, [](const Group::Value& value) { return !value.producer; })
                    : Slots();
  for (const std::size_t op : step.fused ? step.head : step.ops) {
    for (const std::size_t input : work.ops[op].inputs) slots.push_back(input);
  }
  return slots;
}

Slots results_of(const Plan::Step& step, const Work& work) {
  Slots slots =
      step.fused
          ? slots_of_group(*step.fused, [](const Group::Value& value) { return value.producer.has_value(); })
          : Slots();
  for (const std::size_t op : step.fused ? step.head : step.ops) add_results(work.ops[op], slots);
  return slots;
}

void mark_last_uses(std::vector<Plan::Step>& steps, const Work& work) {
  std::vector<bool> is_used_later;
  is_used_later.reserve(work.slots.size());
  for (const Work::Slot& slot : work.slots) is_used_later.push_back(!slot.is_input && slot.is_held);
  for (Plan::Step& step : std::views::reverse(steps)) {
    for (const Slots& slots : {inputs_of(step, work), results_of(step, work)}) {
      for (const std::size_t slot : slots) {
        if (!is_used_later[slot]) step.dead_after.push_back(slot);
        is_used_later[slot] = true;
      }
    }
    std::ranges::sort(step.dead_after);
    mark_inputs(step, work);
  }
}

std::size_t bytes_of(const Plan& plan) {
  // An optimization does not report its size, so these are estimates for the built-in ones.
  constexpr std::size_t compiled_group = 1024;
  constexpr std::size_t compiled_value = 512;
  std::size_t bytes = sizeof(Plan) + heap_bytes(plan.steps) + heap_bytes(plan.unread);
  for (const Plan::Step& step : plan.steps) {
    bytes += heap_bytes(step.ops) + heap_bytes(step.head) + heap_bytes(step.dead_after) +
             heap_bytes(step.is_last_use) / 8;
    if (!step.fused) continue;
    const std::shared_ptr<const Match>& match = step.fused->match;
    const Group& group = match->group;
    const std::size_t shared = heap_bytes(group.nodes) + heap_bytes(group.values) +
                               2 * heap_bytes(match->structure) + compiled_group +
                               compiled_value * group.values.size();
    bytes += sizeof(FusedGroup) + heap_bytes(step.fused->slots) +
             shared / static_cast<std::size_t>(match.use_count());
  }
  return bytes;
}

std::string describe(const Plan& plan, const Work& work) {
  std::string text = fmt::format("plan of {} op(s) in {} step(s)\n", work.ops.size(), plan.steps.size());
  for (const Plan::Step& step : plan.steps) {
    if (!step.fused) {
      text += fmt::format("  {}\n", describe(work.ops[step.ops[0]].call));
      continue;
    }
    if (!step.head.empty())
      text += fmt::format("  {}, with the epilogue\n", describe(work.ops[step.head[0]].call));
    if (step.is_prologue) text += "  the next product's prologue\n";
    text += fmt::format("  fused by {}: {}\n", step.fused->match->provider->name(),
                        names_of(step.fused->match->group));
    bool starts_line = true;
    for (const char c : step.fused->match->optimization->describe(step.fused->match->group)) {
      text.append(starts_line ? "    " : "").push_back(c);
      starts_line = c == '\n';
    }
    if (!starts_line) text += '\n';
  }
  return text;
}

}  // namespace kiln::detail::fusion
