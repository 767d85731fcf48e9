#include <algorithm>
#include <optional>
#include <utility>

#include "core/bounded_cache.hpp"
#include "core/fail.hpp"
#include "fusion/analysis.hpp"
#include "fusion/plan.hpp"

// Ops are planned in call order, except that a cheap op waits for the op that reads it. By then the matmuls
// and convolutions in between are planned, and the cheap op can fuse with everything around it.
namespace kiln::detail::fusion {
namespace {

constexpr std::size_t none = ~std::size_t{0};

/// The most ops for which a cheap op is deferred, since its inputs stay in memory meanwhile.
constexpr std::size_t longest_wait = 64;

/// A fuser that has refused this many offers in a row gets no more.
constexpr int most_refusals = 128;

/// What is known about a queue's ops, and which of them are still to be planned.
struct Dependencies {
  explicit Dependencies(const Work& queued)
      : work(queued),
        producer(work.slots.size(), none),
        reads(work.slots.size()),
        is_pending(work.ops.size()),
        must_exist(work.ops.size()) {
    std::vector<bool> is_stored(work.slots.size());
    for (std::size_t index = work.ops.size(); index-- > 0;) {
      const Work::Op& op = work.ops[index];
      bool stores = !is_cheap(op.call.op);
      is_pending[index] = checks_indices(op.call.op);
      for (std::size_t slot = op.first_result; slot < op.first_result + op.call.results.size(); ++slot) {
        producer[slot] = index;
        is_pending[index] = is_pending[index] || work.slots[slot].is_held || reads[slot] > 0;
        stores = stores || work.slots[slot].is_held || is_stored[slot];
      }
      if (!is_pending[index]) continue;
      must_exist[index] = stores;
      for (const std::size_t input : op.inputs) {
        ++reads[input];
        if (is_view(op.call.op) ? stores : !fits_in_nest(op.call.op)) is_stored[input] = true;
      }
    }
  }

  /// A view has no memory of its own: it is its source that must be stored.
  bool must_store(std::size_t op) const { return must_exist[op] && !is_view(work.ops[op].call.op); }

  /// The pending op that computes `slot`, if any.
  std::size_t pending_producer(std::size_t slot) const {
    return producer[slot] != none && is_pending[producer[slot]] ? producer[slot] : none;
  }

  /// `op` and the pending ops that it needs, in order, except those that `is_excluded`.
  std::vector<std::size_t> with_ancestors(std::size_t op, const std::vector<bool>& is_excluded) const {
    std::vector<std::size_t> found{op};
    for (std::size_t next = 0; next < found.size(); ++next) {
      for (const std::size_t input : work.ops[found[next]].inputs) {
        const std::size_t source = pending_producer(input);
        if (source != none && !is_excluded[source] && std::ranges::count(found, source) == 0)
          found.push_back(source);
      }
    }
    std::ranges::sort(found);
    return found;
  }

  const Work& work;
  std::vector<std::size_t> producer;
  /// For each slot, how often pending ops read it.
  std::vector<int> reads;
  std::vector<bool> is_pending;
  /// For each op, whether its result ends up in memory however it is planned.
  std::vector<bool> must_exist;
};

/// One fuser's group as it grows.
class GroupBuilder {
 public:
  GroupBuilder(const Dependencies& dependencies, std::vector<bool>& was_offered, std::unique_ptr<Fuser> fuser)
      : dependencies_(dependencies),
        was_offered_(was_offered),
        work_(dependencies.work),
        fuser_(std::move(fuser)),
        is_member_(work_.ops.size()),
        value_of_slot_(work_.slots.size(), none) {}

  /// Starts from `seed`, offers the ops that are due or must be stored, and returns the score. Other ops
  /// wait, unless the seed fits no nest and their result could be stored instead of the seed's.
  int grow(std::size_t seed, std::size_t oldest, const std::vector<bool>& is_due) {
    if (!offer({seed})) return 0;
    std::vector<bool> is_blocked(work_.ops.size());
    const auto blocks = [&](std::size_t slot) {
      const std::size_t source = dependencies_.pending_producer(slot);
      return source != none && is_blocked[source];
    };
    const bool is_always_stored = !fits_in_nest(work_.ops[seed].call.op);
    const auto is_only_reader = [&](std::size_t slot) {
      const std::size_t source = dependencies_.producer[slot];
      return source != none && is_member_[source] && dependencies_.reads[slot] == 1 &&
             !work_.slots[slot].is_held;
    };
    int refusals = 0;
    for (std::size_t op = oldest; op < work_.ops.size() && refusals < most_refusals; ++op) {
      if (!dependencies_.is_pending[op] || is_member_[op]) continue;
      is_blocked[op] =
          std::ranges::any_of(work_.ops[op].inputs, blocks) || !fuser_->handles(work_.ops[op].call.op);
      if (is_blocked[op]) continue;
      const bool takes_over = is_always_stored && std::ranges::any_of(work_.ops[op].inputs, is_only_reader);
      if (!is_due[op] && !dependencies_.must_store(op) && !takes_over) continue;
      std::vector<std::size_t> ops = dependencies_.with_ancestors(op, is_member_);
      refusals = offer(ops) || (add_last_readers(ops) && offer(ops)) ? 0 : refusals + 1;
    }
    return fuser_->score(group_);
  }

  Plan::Step finish(const std::shared_ptr<Provider>& provider) {
    auto fused = std::make_unique<FusedGroup>();
    fused->provider = provider;
    fused->optimization = fuser_->finish(group_);
    if (!fused->optimization)
      fail("fusion: the fuser of \"{}\" won a group but made no optimization", provider->name());
    fused->structure = encode(group_);
    // Refused offers have left room for many more nodes than the group has.
    group_.nodes.shrink_to_fit();
    group_.values.shrink_to_fit();
    slots_.shrink_to_fit();
    ops_.shrink_to_fit();
    fused->group = std::move(group_);
    fused->slots = std::move(slots_);
    return {std::move(ops_), std::move(fused), {}};
  }

 private:
  /// Appends the cheap ops right after `ops` that read their values and that no queued op reads, such as the
  /// other results of an optimizer update. Returns whether it added any.
  bool add_last_readers(std::vector<std::size_t>& ops) const {
    const auto is_offered = [&](std::size_t slot) {
      return std::ranges::binary_search(ops, dependencies_.pending_producer(slot));
    };
    const auto is_at_hand = [&](std::size_t slot) {
      const std::size_t source = dependencies_.pending_producer(slot);
      return source == none || is_member_[source] || is_offered(slot);
    };
    const std::size_t count = ops.size();
    for (std::size_t next = ops.back() + 1; next < work_.ops.size(); ++next) {
      const Work::Op& op = work_.ops[next];
      if (!dependencies_.is_pending[next] || is_member_[next] || dependencies_.reads[op.first_result] > 0 ||
          !is_cheap(op.call.op) || !fuser_->handles(op.call.op) ||
          std::ranges::none_of(op.inputs, is_offered) || !std::ranges::all_of(op.inputs, is_at_hand)) {
        break;
      }
      ops.push_back(next);
    }
    return ops.size() > count;
  }

  bool offer(const std::vector<std::size_t>& ops) {
    const std::size_t node_count = ops_.size();
    const std::size_t value_count = slots_.size();
    for (const std::size_t op : ops) append(op);
    if (fuser_->accept(group_)) return true;

    for (; ops_.size() > node_count; ops_.pop_back(), group_.nodes.pop_back()) {
      is_member_[ops_.back()] = false;
      for (const std::size_t input : group_.nodes.back().inputs) ++group_.values[input].later_reads;
    }
    for (; slots_.size() > value_count; slots_.pop_back(), group_.values.pop_back())
      value_of_slot_[slots_.back()] = none;
    return false;
  }

  void append(std::size_t index) {
    const Work::Op& op = work_.ops[index];
    Group::Node node{without_numbers(op.call), {}, {}};
    for (const std::size_t slot : op.inputs) {
      node.inputs.push_back(value_of(slot, std::nullopt));
      --group_.values[node.inputs.back()].later_reads;
    }
    for (std::size_t i = 0; i < op.call.results.size(); ++i)
      node.results.push_back(value_of(op.first_result + i, ops_.size()));
    group_.nodes.push_back(std::move(node));
    ops_.push_back(index);
    is_member_[index] = was_offered_[index] = true;
  }

  std::size_t value_of(std::size_t slot, std::optional<std::size_t> producer) {
    if (value_of_slot_[slot] == none) {
      // Whether a queue's input is held is not part of its structure, so a plan must assume that it is.
      const Work::Slot& source = work_.slots[slot];
      group_.values.push_back(
          {source.tensor->spec(), producer, dependencies_.reads[slot], source.is_input || source.is_held});
      value_of_slot_[slot] = slots_.size();
      slots_.push_back(slot);
    }
    return value_of_slot_[slot];
  }

  const Dependencies& dependencies_;
  std::vector<bool>& was_offered_;
  const Work& work_;
  std::unique_ptr<Fuser> fuser_;
  Group group_;
  std::vector<std::size_t> ops_;
  std::vector<std::size_t> slots_;
  std::vector<bool> is_member_;
  std::vector<std::size_t> value_of_slot_;
};

class QueuePlanner {
 public:
  QueuePlanner(const Work& work, std::span<const std::shared_ptr<Provider>> providers)
      : work_(work), providers_(providers), dependencies_(work), nothing_(work.ops.size()) {}

  std::shared_ptr<const Plan> plan() {
    plan_->was_offered.resize(work_.ops.size());
    for (std::size_t slot = 0; slot < work_.slots.size(); ++slot) {
      if (work_.slots[slot].is_input && dependencies_.reads[slot] == 0) plan_->unread.push_back(slot);
    }
    for (std::size_t op = 0; op < work_.ops.size(); ++op) {
      for (; oldest_ + longest_wait <= op; ++oldest_) plan_through(oldest_, op);
      const bool can_wait =
          is_cheap(work_.ops[op].call.op) && dependencies_.reads[work_.ops[op].first_result] > 0;
      if (!can_wait) plan_through(op, 0);
    }
    return std::move(plan_);
  }

 private:
  /// Plans `op` and its pending ancestors. Deferred ops before `due_end` may join their groups too.
  void plan_through(std::size_t op, std::size_t due_end) {
    if (!dependencies_.is_pending[op]) return;
    const std::vector<std::size_t> needed = dependencies_.with_ancestors(op, nothing_);
    std::vector<bool> is_due(work_.ops.size());
    std::fill_n(is_due.begin(), due_end, true);
    for (const std::size_t due : needed) is_due[due] = true;
    for (const std::size_t seed : needed) {
      if (dependencies_.is_pending[seed]) commit(best_step(seed, is_due));
    }
  }

  Plan::Step best_step(std::size_t seed, const std::vector<bool>& is_due) const {
    // A view of a stored value is free. As a seed it would pull in readers that can still be deferred.
    if (is_view(work_.ops[seed].call.op) && dependencies_.must_exist[seed]) return {{seed}, nullptr, {}};
    std::unique_ptr<GroupBuilder> best;
    const std::shared_ptr<Provider>* winner = nullptr;
    int best_score = 0;
    for (const std::shared_ptr<Provider>& provider : providers_) {
      std::unique_ptr<Fuser> fuser = provider->make_fuser();
      if (!fuser) fail("fusion: the provider \"{}\" made no fuser", provider->name());
      if (!fuser->handles(work_.ops[seed].call.op)) continue;
      auto candidate = std::make_unique<GroupBuilder>(dependencies_, plan_->was_offered, std::move(fuser));
      if (const int score = candidate->grow(seed, oldest_, is_due); score > best_score) {
        best = std::move(candidate);
        winner = &provider;
        best_score = score;
      }
    }
    return best ? best->finish(*winner) : Plan::Step{{seed}, nullptr, {}};
  }

  bool must_outlast_queue(std::size_t slot) const {
    return !work_.slots[slot].is_input && work_.slots[slot].is_held;
  }

  void commit(Plan::Step step) {
    std::vector<std::size_t> touched;
    for (const std::size_t index : step.ops) {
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
  /// No op before this one is pending.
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
    const Group& group = step.fused->group;
    bytes += sizeof(FusedGroup) + heap_bytes(group.nodes) + heap_bytes(group.values) +
             2 * heap_bytes(step.fused->structure) + compiled_group + compiled_value * group.values.size();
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
    text += fmt::format("  fused by {}: {}\n", step.fused->provider->name(), names_of(step.fused->group));
    bool starts_line = true;
    for (const char c : step.fused->optimization->describe(step.fused->group)) {
      text.append(starts_line ? "    " : "").push_back(c);
      starts_line = c == '\n';
    }
    if (!starts_line) text += '\n';
  }
  return text;
}

}  // namespace kiln::detail::fusion
