#include <algorithm>
#include <optional>
#include <utility>

#include "core/bounded_cache.hpp"
#include "core/fail.hpp"
#include "fusion/analysis.hpp"
#include "fusion/group_builder.hpp"
#include "fusion/plan.hpp"
#include "fusion/recompute.hpp"
#include "ops/few_rows.hpp"

// Ops are planned in call order, except that a cheap op waits for the op that reads it. By then the matmuls
// and convolutions in between are planned, and the cheap op can fuse with everything around it.
namespace kiln::detail::fusion {
namespace {

constexpr std::size_t none = Dependencies::none;

/// The most ops for which a cheap op is deferred, since its inputs stay in memory meanwhile.
constexpr std::size_t longest_wait = 64;

class QueuePlanner {
 public:
  QueuePlanner(const Work& work, std::span<const std::shared_ptr<Provider>> providers)
      : work_(work),
        providers_(providers),
        dependencies_(work),
        nothing_(work.ops.size()),
        recomputes_(std::ranges::any_of(providers, [](const std::shared_ptr<Provider>& provider) {
          const auto* const builtin = dynamic_cast<const BuiltinProvider*>(provider.get());
          return builtin != nullptr && builtin->traits.recomputes;
        })) {}

  std::shared_ptr<const Plan> plan() {
    plan_->needs_sizes.resize(work_.ops.size());
    for (std::size_t slot = 0; slot < work_.slots.size(); ++slot) {
      if (work_.slots[slot].is_input && dependencies_.reads[slot] == 0) plan_->unread.push_back(slot);
    }
    for (std::size_t op = 0; op < work_.ops.size(); ++op) {
      for (; oldest_ + longest_wait <= op; ++oldest_) end_wait(oldest_, op);
      if (dependencies_.is_pending[op] && has_table(work_.ops[op].call.op)) {
        // The table comes first, so that the ops that compute the other operands can join the lookup.
        if (const std::size_t table = dependencies_.pending_producer(work_.ops[op].inputs[0]); table != none)
          plan_through(table, 0);
      }
      const bool can_wait =
          is_cheap(work_.ops[op].call.op) && dependencies_.reads[work_.ops[op].first_result] > 0;
      if (!can_wait) plan_through(op, 0);
    }
    return std::move(plan_);
  }

 private:
  /// An op that is better recomputed goes on waiting, since its sources take no more memory than its result.
  void end_wait(std::size_t op, std::size_t now) {
    if (dependencies_.is_pending[op] && !(recomputes_ && is_better_recomputed(dependencies_, op)))
      plan_through(op, now);
  }

  /// Plans `op` and its pending ancestors. Deferred ops before `due_end` may join their groups too.
  void plan_through(std::size_t op, std::size_t due_end) {
    if (!dependencies_.is_pending[op]) return;
    const std::vector<std::size_t> needed = dependencies_.with_ancestors(op, nothing_);
    std::vector<bool> is_due(work_.ops.size());
    if (due_end > oldest_)
      std::fill(is_due.begin() + static_cast<std::ptrdiff_t>(oldest_),
                is_due.begin() + static_cast<std::ptrdiff_t>(due_end), true);
    for (const std::size_t due : needed) is_due[due] = true;
    for (const std::size_t seed : needed) {
      if (!dependencies_.is_pending[op]) break;
      if (!dependencies_.is_pending[seed]) continue;
      const std::unique_ptr<GroupBuilder> best = best_group(seed, op, is_due);
      const std::vector<std::size_t> left = best ? best->leave_to_readers(op) : std::vector<std::size_t>();
      commit(best ? best->finish(matches_) : Plan::Step{{seed}, nullptr, {}}, left);
    }
  }

  /// Null if the seed is to run alone.
  std::unique_ptr<GroupBuilder> best_group(std::size_t seed, std::size_t target,
                                           const std::vector<bool>& is_due) const {
    // A view of a stored value is free. As a seed it would pull in readers that can still be deferred.
    // But products of a few rows find each other through the source of their views.
    const bool is_free = is_view(work_.ops[seed].call.op) && dependencies_.must_exist[seed];
    if (is_free && !multiplies_few_rows(work_.ops[target])) return nullptr;

    std::unique_ptr<GroupBuilder> best;
    int best_score = 0;
    for (const std::shared_ptr<Provider>& provider : providers_) {
      const auto* const builtin = dynamic_cast<const BuiltinProvider*>(provider.get());
      if (is_free && (builtin == nullptr || !builtin->traits.joins_products)) continue;
      std::unique_ptr<Fuser> fuser = provider->make_fuser();
      if (!fuser) fail("fusion: the provider \"{}\" made no fuser", provider->name());
      if (!fuser->handles(work_.ops[seed].call.op)) continue;
      auto candidate =
          std::make_unique<GroupBuilder>(dependencies_, plan_->needs_sizes, provider, std::move(fuser));
      if (const int score = candidate->grow(seed, oldest_, target, is_due); score > best_score) {
        best = std::move(candidate);
        best_score = score;
      }
    }
    return best;
  }

  bool multiplies_few_rows(const Work::Op& op) const {
    SmallVector<const TensorSpec*, 4> specs;
    for (const std::size_t input : op.inputs) specs.push_back(&work_.slots[input].tensor->spec());
    return FewRows::of(op.call.op, specs).has_value();
  }

  bool must_outlast_queue(std::size_t slot) const {
    return !work_.slots[slot].is_input && work_.slots[slot].is_held;
  }

  /// The ops in `left` stay pending, and run again with their later readers.
  void commit(Plan::Step step, const std::vector<std::size_t>& left) {
    std::vector<std::size_t> touched;
    for (const std::size_t index : step.ops) {
      if (std::ranges::binary_search(left, index)) continue;
      const Work::Op& op = work_.ops[index];
      dependencies_.is_pending[index] = false;
      for (const std::size_t input : op.inputs) --dependencies_.reads[touched.emplace_back(input)];
      for (std::size_t i = 0; i < op.call.results.size(); ++i) touched.push_back(op.first_result + i);
    }
    std::ranges::sort(touched);
    for (std::size_t i = 0; i < touched.size(); ++i) {
      const std::size_t slot = touched[i];
      const bool is_repeat = i > 0 && touched[i - 1] == slot;
      if (!is_repeat && dependencies_.reads[slot] == 0 && !must_outlast_queue(slot))
        step.dead_after.push_back(slot);
    }
    for (std::size_t value = 0; step.fused && value < step.fused->slots.size(); ++value) {
      step.fused->is_dead_after.push_back(
          std::ranges::binary_search(step.dead_after, step.fused->slots[value]));
    }
    const SmallVector<std::size_t, 3>& inputs = work_.ops[step.ops[0]].inputs;
    for (const std::size_t* input = inputs.begin(); !step.fused && input != inputs.end(); ++input) {
      const bool is_read_again = std::find(input + 1, inputs.end(), *input) != inputs.end();
      step.is_last_use.push_back(!is_read_again && std::ranges::binary_search(step.dead_after, *input));
    }
    plan_->steps.push_back(std::move(step));
  }

  const Work& work_;
  std::span<const std::shared_ptr<Provider>> providers_;
  Dependencies dependencies_;
  const std::vector<bool> nothing_;
  bool recomputes_;
  SharedMatches matches_;
  /// The ops before this one are planned, or wait to be recomputed.
  std::size_t oldest_ = 0;
  std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const Work& work,
                                      std::span<const std::shared_ptr<Provider>> providers) {
  return QueuePlanner(work, providers).plan();
}

std::size_t bytes_of(const Plan& plan) {
  // An optimization does not report its size, so these are estimates for the built-in ones.
  constexpr std::size_t compiled_group = 1024;
  constexpr std::size_t compiled_value = 512;
  std::size_t bytes = sizeof(Plan) + heap_bytes(plan.steps) + heap_bytes(plan.unread);
  for (const Plan::Step& step : plan.steps) {
    bytes += heap_bytes(step.ops) + heap_bytes(step.dead_after) + heap_bytes(step.is_last_use) / 8;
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
    const ops::Call& last = work.ops[step.ops.back()].call;
    if (!step.fused) {
      text +=
          fmt::format("  {} -> {} {}\n", ops::name(last.op), last.results[0].dtype, last.results[0].shape);
      continue;
    }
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
