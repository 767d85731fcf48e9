#include "fusion/run/run_plan.hpp"

#include <algorithm>
#include <optional>
#include <ranges>
#include <unordered_map>
#include <utility>
#include <vector>

#include "fusion/lazy.hpp"
#include "fusion/run/deferred_launch.hpp"
#include "ops/scopes.hpp"
#include "runtime/faults/commit.hpp"

namespace kiln::detail::fusion {
namespace {

using runtime::ArrayRef;
using Update = Work::Update;

/// Merges an update into the preceding one of its cell if it reads nothing else, and so cannot fail on its
/// own, as with a counter. The intermediate value then need not be stored.
void join_chains(Work& work) {
  std::unordered_map<const ops::Value*, Update*> by_outcome;
  for (Update& update : work.updates) {
    if (const auto found = by_outcome.find(update.previous.get()); found != by_outcome.end()) {
      Update& earlier = *found->second;
      const auto is_earlier = [&](std::size_t slot) { return slot == earlier.slot; };
      const bool has_snapshot = earlier.outcome.use_count() > 2;
      const Work::Op& op = work.ops[update.op];
      const bool is_safe = op.inputs.empty() ? work.ops[earlier.op].inputs.empty()
                                             : std::ranges::all_of(op.inputs, is_earlier);
      if (is_safe && !has_snapshot) update.previous = earlier.previous;
    }
    by_outcome[update.outcome.get()] = &update;
  }
}

bool has_passed(runtime::Engine& engine, const ops::Handle& array) {
  return engine.faults().verdict(static_cast<const runtime::Array&>(*array).checks) ==
         runtime::Verdict::passed;
}

void publish(const Update& update, ops::Handle value) {
  Lazy& outcome = lazy_of(update.outcome);
  if (!value) outcome.failure = lazy_of(update.next).failure;
  outcome.value = std::move(value);
  outcome.queue.store(nullptr, std::memory_order_release);
}

/// Updates whose checks are still open. They are committed together on the device, to share launches.
class OpenUpdates {
 public:
  explicit OpenUpdates(runtime::Engine* engine) : engine_(engine) {}

  void add(Update& update) {
    updates_.push_back(&update);
    arrays_.push_back(
        {ArrayRef::downcast(std::move(update.kept)), ArrayRef::downcast(lazy_of(update.next).value)});
  }

  void commit() {
    if (updates_.empty()) return;
    try {
      runtime::commit(*engine_, arrays_);
    } catch (...) {
      error = std::current_exception();
    }
    for (std::size_t i = 0; i < updates_.size(); ++i) publish(*updates_[i], std::move(arrays_[i].next));
    updates_.clear();
    arrays_.clear();
  }

  std::exception_ptr error;

 private:
  runtime::Engine* engine_;
  std::vector<Update*> updates_;
  std::vector<runtime::Update> arrays_;
};

}  // namespace

void prepare_updates(Work& work) {
  const auto is_chained = [](const Update& update) { return lazy_of(update.previous).is_pending(); };
  if (std::ranges::any_of(work.updates, is_chained)) join_chains(work);
  // Go backwards, since dropping an update may leave the one before it unused.
  for (Update& update : std::views::reverse(work.updates)) {
    if (update.outcome.unique()) update = {};
  }
  std::erase_if(work.updates, [](const Update& update) { return !update.outcome; });

  for (Update& update : work.updates) {
    work.slots[update.slot].update = &update;
    // The queue may then hold the last reference to the previous value, and hand that to a launch.
    if (!is_chained(update) && lazy_of(update.previous).value)
      update.kept = lazy_of(std::exchange(update.previous, {})).value;
  }
}

runtime::Engine* engine_of(Executor& below) { return fuses(below) ? nullptr : runtime::find_engine(below); }

Handles run_launch(Work& work, Executor& below, const ops::Call& call, std::span<ops::Handle> inputs,
                   std::span<const std::size_t> result_slots) {
  const auto is_missing = [](const ops::Handle& input) { return !input; };
  if (work.deferred != nullptr && work.deferred->is_waiting() && std::ranges::any_of(inputs, is_missing))
    return work.deferred->run_with(call, inputs, result_slots);
  const auto is_update = [&](std::size_t slot) { return work.slots[slot].update != nullptr; };
  if (work.updates.empty() || std::ranges::none_of(result_slots, is_update)) return below.run(call, inputs);

  runtime::Engine* const engine = engine_of(below);
  std::optional<runtime::OverwritePolicy> policy;
  if (engine != nullptr) policy.emplace(*engine, call, inputs);
  // For each result, the input that holds its previous value, if the launch may overwrite that input.
  SmallVector<ops::Handle*, 8> given(result_slots.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    Update* const update = work.slots[result_slots[i]].update;
    if (update == nullptr || !update->kept || update->kept.use_count() != 2) continue;
    const auto input = std::ranges::find(inputs, update->kept);
    if (input == inputs.end()) continue;
    if (policy && update->reverts && !policy->may_overwrite(input - inputs.begin())) continue;
    given[i] = &*input;
    update->kept = {};
  }

  Handles results;
  try {
    results = below.run(call, inputs);
  } catch (...) {
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (given[i] != nullptr) work.slots[result_slots[i]].update->kept = *given[i];
    }
    throw;
  }

  // A result that cannot fail replaces the previous value at once, which frees that value's memory.
  for (std::size_t i = 0; i < given.size(); ++i) {
    Update* const update = work.slots[result_slots[i]].update;
    if (update == nullptr) continue;
    if (engine == nullptr || !update->reverts || has_passed(*engine, results[i])) {
      update->kept = results[i];
    } else if (given[i] != nullptr) {
      runtime::Update guarded{{}, ArrayRef::downcast(results[i])};
      runtime::commit(*engine, {&guarded, 1});
      update->kept = std::move(guarded.next);
      update->is_decided = true;
    }
  }
  return results;
}

std::exception_ptr finish_updates(Work& work, Executor& below) {
  runtime::Engine* const engine = engine_of(below);
  OpenUpdates open(engine);
  for (Update& update : work.updates) {
    if (update.previous && !update.kept) {
      const Lazy& previous = lazy_of(update.previous);
      if (previous.is_pending()) open.commit();
      update.kept = previous.value ? previous.value : previous.last_good;
    }
    const ops::Handle& next = lazy_of(update.next).value;
    if (!update.reverts) {
      if (!next) lazy_of(update.outcome).last_good = std::move(update.kept);
      publish(update, next);
    } else if (update.is_decided || !next) {
      publish(update, std::move(update.kept));
    } else if (engine == nullptr || !update.kept || has_passed(*engine, next)) {
      publish(update, next);
    } else {
      open.add(update);
    }
  }
  open.commit();
  return open.error;
}

}  // namespace kiln::detail::fusion
