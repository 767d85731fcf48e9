#include "fusion/group_builder.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/interner.hpp"
#include "fusion/analysis.hpp"
#include "fusion/prologues.hpp"
#include "fusion/recompute.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::fusion {
namespace {

constexpr std::size_t none = Dependencies::none;

// These limits keep the time of planning linear in the ops.

/// How far past the group's last op the search for more goes.
constexpr std::size_t lookahead = 192;
/// A fuser that has refused this many offers in a row gets no more.
constexpr int most_refusals = 128;
/// The same for a built-in fuser, whose offers have been screened. A batch that has begun goes on for longer,
/// past the tensors that are too large for it.
constexpr int most_screened_refusals = 6;

}  // namespace

GroupBuilder::GroupBuilder(const Dependencies& dependencies, std::vector<bool>& needs_sizes,
                           std::shared_ptr<Provider> provider, std::unique_ptr<Fuser> fuser)
    : dependencies_(dependencies),
      needs_sizes_(needs_sizes),
      work_(dependencies.work),
      provider_(std::move(provider)),
      builtin_(dynamic_cast<const BuiltinProvider*>(provider_.get())),
      fuser_(std::move(fuser)),
      is_member_(work_.ops.size()),
      value_of_slot_(work_.slots.size(), none) {}

int GroupBuilder::grow(std::size_t seed, std::size_t oldest, std::size_t target,
                       const std::vector<bool>& is_due) {
  if (!offer({seed})) return 0;
  std::vector<bool> is_blocked(work_.ops.size());
  std::vector<bool> is_connected(work_.ops.size());
  const auto blocks = [&](std::size_t slot) {
    const std::size_t source = dependencies_.pending_producer(slot);
    return source != none && is_blocked[source];
  };
  const auto ends_in_memory = [&](std::size_t op) { return !fits_in_nest(work_.ops[op].call.op); };
  const auto is_always_stored = [&] {
    return builtin_ != nullptr && builtin_->traits.joins_products ? std::ranges::any_of(ops_, ends_in_memory)
                                                                  : ends_in_memory(seed);
  };
  const auto is_only_reader = [&](std::size_t slot) {
    const std::size_t source = dependencies_.producer[slot];
    return source != none && is_member_[source] && dependencies_.reads[slot] == 1 &&
           !work_.slots[slot].is_held;
  };
  const auto patience = [&] {
    return builtin_ == nullptr || (builtin_->traits.batches && ops_.size() > 1) ? most_refusals
                                                                                : most_screened_refusals;
  };

  int refusals = 0;
  const std::size_t reach = builtin_ != nullptr ? lookahead : work_.ops.size();
  for (std::size_t op = std::min(oldest, seed);
       op < work_.ops.size() && op <= std::max(target, ops_.back()) + reach; ++op) {
    if (!dependencies_.is_pending[op] || is_member_[op]) continue;
    is_blocked[op] = op == prologue_ || std::ranges::any_of(work_.ops[op].inputs, blocks) ||
                     !fuser_->handles(work_.ops[op].call.op);
    if (is_blocked[op] || !is_worth_offering(op, is_connected)) continue;
    const bool takes_over = is_always_stored() && std::ranges::any_of(work_.ops[op].inputs, is_only_reader);
    if (!is_due[op] && !dependencies_.must_store(op) && !takes_over && !maps_totals(op)) continue;
    std::vector<std::size_t> ops = dependencies_.with_ancestors(op, is_member_);
    refusals = offer(ops) || (add_last_readers(ops) && offer(ops)) ? 0 : refusals + 1;
    if (refusals >= patience()) break;
  }
  return fuser_->score(group_);
}

/// Whether the op is element-wise on the results of the group's reductions of a large batch, as a norm's
/// scale is. A prologue would compute it again for each element.
bool GroupBuilder::maps_totals(std::size_t index) const {
  const Work::Op& op = work_.ops[index];
  const auto is_at_hand = [&](std::size_t slot) {
    const std::size_t source = dependencies_.pending_producer(slot);
    return source == none || is_member_[source] || work_.slots[slot].tensor->shape().numel() == 1;
  };
  const auto has_its_shape = [&](const Group::Node& node) {
    return std::holds_alternative<ops::Reduce>(node.call.op) &&
           node.call.results[0].shape == op.call.results[0].shape;
  };
  return builtin_ != nullptr && builtin_->traits.leads_products &&
         std::holds_alternative<ops::Map>(op.call.op) && std::ranges::all_of(op.inputs, is_at_hand) &&
         std::ranges::any_of(group_.nodes, has_its_shape) && large_batch_of(group_);
}

/// Screens out what a built-in fuser would refuse. It must be called for the ops in their order.
bool GroupBuilder::is_worth_offering(std::size_t op, std::vector<bool>& is_connected) const {
  if (builtin_ == nullptr) return true;
  if (builtin_->traits.batches) {
    const auto is_last = [&](std::size_t each) {
      return each < work_.ops.size() && dependencies_.reads[work_.ops[each].first_result] == 0;
    };
    // A cast that a product reads has nothing to fuse with.
    const auto casts_weight = [&](std::size_t each) {
      return casts_down(work_.ops[each].call) && work_.slots[work_.ops[each].inputs[0]].is_input &&
             dependencies_.must_store(each);
    };
    return casts_weight(ops_[0]) && !is_last(ops_[0]) ? casts_weight(op) : is_last(op) || is_last(op + 1);
  }
  return is_connected[op] = std::ranges::any_of(work_.ops[op].inputs, [&](std::size_t slot) {
           const std::size_t source = dependencies_.pending_producer(slot);
           if (source != none) return is_member_[source] || is_connected[source];
           return value_of_slot_[slot] != none && group_.values[value_of_slot_[slot]].spec.shape.numel() > 1;
         });
}

std::vector<std::size_t> GroupBuilder::leave_to_readers(std::size_t target) {
  if (builtin_ == nullptr || !builtin_->traits.recomputes || !is_member_[target]) return {};
  Recomputation choice = choose_recomputed(dependencies_, ops_, target);
  if (choice.pending.empty()) return {};

  truncate(0, 0);
  for (const std::size_t op : choice.run) append(op);
  for (const std::size_t op : choice.pending) {
    if (!is_member_[op]) continue;
    for (const std::size_t input : work_.ops[op].inputs) ++group_.values[value_of_slot_[input]].later_reads;
  }
  for (const std::size_t op : choice.pending) {
    if (is_member_[op]) group_.values[value_of_slot_[work_.ops[op].first_result]].later_reads = 0;
  }
  return std::move(choice.pending);
}

Plan::Step GroupBuilder::finish() {
  const Structure structure = encode(group_);
  const auto make = [&] {
    std::unique_ptr<Optimization> optimization = fuser_->finish(group_);
    if (!optimization)
      fail("fusion: the fuser of \"{}\" won a group but made no optimization", provider_->name());
    return std::make_unique<Match>(Match{group_, structure, provider_, std::move(optimization)});
  };
  const auto is_same = [&](const Match& other) {
    return other.provider == provider_ && other.structure == structure;
  };
  // Groups of one structure, as in repeated layers, share a built-in optimization across all plans.
  static Immortal<Interner<Match>> matches;
  auto fused = std::make_unique<FusedGroup>();
  fused->match = builtin_ != nullptr ? matches->intern(hash_of(structure), is_same, make) : make();
  // Copies drop the room that refused offers have left.
  fused->slots = slots_;
  return {ops_, std::move(fused), {}};
}

/// Appends the cheap ops right after `ops` that read their values and that no queued op reads, such as the
/// other results of an optimizer update. Returns whether it added any.
bool GroupBuilder::add_last_readers(std::vector<std::size_t>& ops) const {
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

bool GroupBuilder::offer(const std::vector<std::size_t>& ops) {
  const std::size_t node_count = ops_.size();
  const std::size_t value_count = slots_.size();
  for (const std::size_t op : ops) append(op);
  if (fuser_->accept(group_)) return true;
  truncate(node_count, value_count);
  return false;
}

void GroupBuilder::truncate(std::size_t node_count, std::size_t value_count) {
  for (; ops_.size() > node_count; ops_.pop_back(), group_.nodes.pop_back()) {
    is_member_[ops_.back()] = false;
    for (const std::size_t input : group_.nodes.back().inputs) ++group_.values[input].later_reads;
  }
  for (; slots_.size() > value_count; slots_.pop_back(), group_.values.pop_back())
    value_of_slot_[slots_.back()] = none;
}

void GroupBuilder::append(std::size_t index) {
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
  is_member_[index] = true;
  if (builtin_ == nullptr) needs_sizes_[index] = true;
}

std::size_t GroupBuilder::value_of(std::size_t slot, std::optional<std::size_t> producer) {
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

}  // namespace kiln::detail::fusion
