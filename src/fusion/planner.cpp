#include <algorithm>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "fusion/analysis.hpp"
#include "fusion/epilogues.hpp"
#include "fusion/group_builder.hpp"
#include "fusion/plan.hpp"
#include "fusion/prologues.hpp"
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
        recomputes_(any_has(providers, &BuiltinProvider::Traits::recomputes)),
        joins_epilogues_(any_has(providers, &BuiltinProvider::Traits::follows_products)),
        joins_prologues_(any_has(providers, &BuiltinProvider::Traits::leads_products)) {}

  std::shared_ptr<const Plan> plan() {
    plan_->needs_sizes.resize(work_.ops.size());
    if (joins_prologues_) is_factor_ = factor_ops(dependencies_);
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
      // Inside a group, the reshape would tie the product's other readers to that group.
      if (dependencies_.is_pending[op] && reshapes_product(work_.ops[op])) commit({{op}, nullptr, {}}, {});
      const bool can_wait =
          is_cheap(work_.ops[op].call.op) && dependencies_.reads[work_.ops[op].first_result] > 0;
      if (!can_wait) plan_through(op, 0);
    }
    if (joins_epilogues_) join_epilogues(plan_->steps, work_);
    if (joins_prologues_) join_prologues(plan_->steps, work_);
    mark_last_uses(plan_->steps, work_);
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
      Choice choice = choose(seed, op, is_due, none);
      if (joins_prologues_ && choice.group) leave_prologue(choice, seed, op, is_due);
      commit(choice.group ? choice.group->finish() : Plan::Step{{seed}, nullptr, {}}, choice.left);
    }
  }

  /// A group, and those of its ops that later readers run again.
  struct Choice {
    std::unique_ptr<GroupBuilder> group;
    std::vector<std::size_t> left = {};
  };

  Choice choose(std::size_t seed, std::size_t target, const std::vector<bool>& is_due,
                std::size_t prologue) const {
    Choice choice{best_group(seed, target, is_due, prologue)};
    if (choice.group) choice.left = choice.group->leave_to_readers(target);
    return choice;
  }

  /// Ends a batch norm's group before the sweep that a product could run as its prologue, unless the group
  /// would then have to store another large tensor.
  void leave_prologue(Choice& choice, std::size_t seed, std::size_t target,
                      const std::vector<bool>& is_due) const {
    const std::vector<std::size_t>& ops = choice.group->ops();
    const auto factor =
        std::ranges::find_if(ops, [&](std::size_t op) { return is_factor_[op] && op > target; });
    const std::optional<Shape> batch =
        factor != ops.end() ? large_batch_of(choice.group->group()) : std::nullopt;
    if (!batch) return;
    const auto batches_stored = [&](const Choice& own) {
      return std::ranges::count_if(own.group->group().values, [&](const Group::Value& value) {
        return value.producer && value.is_output() && value.spec.shape.numel() == batch->numel();
      });
    };
    Choice shorter = choose(seed, target, is_due, *factor);
    if (shorter.group && batches_stored(shorter) < batches_stored(choice)) choice = std::move(shorter);
  }

  /// Null if the seed is to run alone.
  std::unique_ptr<GroupBuilder> best_group(std::size_t seed, std::size_t target,
                                           const std::vector<bool>& is_due, std::size_t prologue) const {
    // A view of a stored value is free. As a seed it would pull in readers that can still be deferred.
    // But products of a few rows find each other through the source of their views.
    const bool is_free = is_view(work_.ops[seed].call.op) && dependencies_.must_exist[seed];
    if (is_free && !multiplies_few_rows(work_.ops[target])) return nullptr;

    // A lone op saves a launch too if it becomes a product's epilogue or prologue.
    const bool adjoins_product =
        !is_view(work_.ops[seed].call.op) &&
        (std::ranges::any_of(work_.ops[seed].inputs, [&](std::size_t slot) { return is_product(slot); }) ||
         (joins_prologues_ && is_factor_[seed]));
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
      candidate->leave_out(prologue);
      const int score = candidate->grow(seed, oldest_, target, is_due);
      const bool joins_product = !best && adjoins_product && builtin != nullptr &&
                                 builtin->traits.follows_products && !candidate->is_empty();
      if (score > best_score || joins_product) {
        best = std::move(candidate);
        best_score = score;
      }
    }
    return best;
  }

  /// Whether the slot has the result of a planned product that may take an epilogue, or a reshape of a
  /// matmul's.
  bool is_product(std::size_t slot, bool is_reshaped = false) const {
    const std::size_t source = dependencies_.producer[slot];
    if (!joins_epilogues_ || source == none || dependencies_.is_pending[source]) return false;
    const Work::Op& op = work_.ops[source];
    if (std::holds_alternative<ops::Reshape>(op.call.op))
      return is_product(op.inputs[0], /*is_reshaped=*/true);
    return takes_epilogue(op.call) && (!is_reshaped || std::holds_alternative<ops::Matmul>(op.call.op));
  }

  bool reshapes_product(const Work::Op& op) const {
    return std::holds_alternative<ops::Reshape>(op.call.op) && is_product(op.inputs[0], /*is_reshaped=*/true);
  }

  bool multiplies_few_rows(const Work::Op& op) const {
    SmallVector<const TensorSpec*, 4> specs;
    for (const std::size_t input : op.inputs) specs.push_back(&work_.slots[input].tensor->spec());
    return FewRows::of(op.call.op, specs).has_value();
  }

  /// The ops in `left` stay pending, and run again with their later readers.
  void commit(Plan::Step step, const std::vector<std::size_t>& left) {
    for (const std::size_t index : step.ops) {
      if (std::ranges::binary_search(left, index)) continue;
      dependencies_.is_pending[index] = false;
      for (const std::size_t input : work_.ops[index].inputs) --dependencies_.reads[input];
    }
    plan_->steps.push_back(std::move(step));
  }

  const Work& work_;
  std::span<const std::shared_ptr<Provider>> providers_;
  Dependencies dependencies_;
  const std::vector<bool> nothing_;
  bool recomputes_;
  bool joins_epilogues_;
  bool joins_prologues_;
  /// See `factor_ops`.
  std::vector<bool> is_factor_;
  /// The ops before this one are planned, or wait to be recomputed.
  std::size_t oldest_ = 0;
  std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const Work& work,
                                      std::span<const std::shared_ptr<Provider>> providers) {
  return QueuePlanner(work, providers).plan();
}

}  // namespace kiln::detail::fusion
