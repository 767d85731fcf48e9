#include "runtime/tuning/tuner.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "core/fail.hpp"
#include "runtime/engine.hpp"
#include "runtime/tuning/trials.hpp"

namespace kiln::detail::runtime {
namespace {

using Basis = TuningChoice::Basis;

constexpr std::string_view general = "general";

/// The timing budget of each op. A timing takes milliseconds and often gains a few percent. A model of fixed
/// sizes stays below this; a program whose sizes keep changing then gets the first candidate untimed.
constexpr std::int64_t most_timed_problems = 256;

/// Past this many, trivial problems are not remembered, so that sizes which keep changing take no memory.
constexpr std::int64_t most_trivial_problems = 1024;

bool is_in_family(std::string_view name, std::string_view family) {
  return name.starts_with(family) && (name.size() == family.size() || name[family.size()] == '/');
}

/// Removes the candidates that may not be chosen.
void narrow_down(Candidates& candidates, std::string_view forced, const TuningChoice& choice) {
  std::erase_if(candidates, [&](const Candidate& candidate) {
    return forced.empty() ? !candidate.is_promising : !is_in_family(candidate.name, forced);
  });
  if (!candidates.empty() || forced.empty() || forced == general) return;
  std::string names;
  for (const TuningChoice::Candidate& candidate : choice.candidates) names += candidate.name + ", ";
  fail("{}: the forced candidate \"{}\" does not take {} on {}; those that do are {}{}", name_of(choice.op),
       forced, choice.problem, choice.device, names, general);
}

std::string key_on_disk(const Operands& operands, const TuningChoice& choice, const Candidates& candidates) {
  std::string key = fmt::format("Kiln {}\n{}\n{} {}\n", KILN_VERSION, operands.engine.traits().hardware,
                                name_of(choice.op), choice.problem);
  for (const Candidate& candidate : candidates)
    key += fmt::format("{} {}\n", candidate.name, candidate.version);
  return key;
}

bool is_worth_timing(const Operands& operands) {
  return multiply_adds(operands) >= operands.engine.driver().least_timed_work();
}

bool run_unremembered(const Operands& operands, const Candidates& candidates) {
  if (candidates.empty()) return false;
  if (!operands.engine.driver().is_recording()) return first_that_runs(candidates, operands) != nullptr;
  run_candidate(candidates.front(), operands);
  return true;
}

}  // namespace

bool Tuner::is_trivial(const Operands& operands) {
  return !is_worth_timing(operands) && Precision::current().forced(tuned_op(operands.call)).empty();
}

std::shared_ptr<const Tuner::Choice> Tuner::remember(TuningKey& key, const Operands& operands,
                                                     const std::function<Candidates()>& list, bool* has_run) {
  const std::size_t hash = key.hash();
  key.is_for_recordings = operands.engine.driver().is_recording();
  std::shared_ptr<const Choice> own;
  std::shared_ptr<const Choice> choice = choices_.find_or_make(key, hash, [&] {
    own = std::make_shared<const Choice>(
        choose(key, operands, operands.engine.pool().retry_on_oom(list), has_run));
    return CacheEntry<const Choice>{own, own->winner.retained_bytes};
  });
  // Another thread may have cached a different choice first.
  if (has_run != nullptr && choice != own) *has_run = false;
  return choice;
}

std::string Tuner::pick(const Operands& operands, const std::function<Candidates()>& list) {
  TuningKey key(operands);
  std::shared_ptr<const Choice> choice = choices_.find(key, key.hash());
  if (choice == nullptr) choice = remember(key, operands, list, nullptr);
  choice->record->count_call();
  return choice->winner.name;
}

bool Tuner::run(const Operands& operands, const std::function<Candidates()>& list) {
  TuningKey key(operands);
  std::shared_ptr<const Choice> choice = choices_.find(key, key.hash());
  bool has_run = false;
  if (choice == nullptr) {
    if (is_trivial(operands) && trivial_problems_++ >= most_trivial_problems)
      return run_unremembered(operands, operands.engine.pool().retry_on_oom(list));
    choice = remember(key, operands, list, &has_run);
  }

  choice->record->count_call();
  if (!choice->winner.run) return false;
  try {
    if (!has_run) run_candidate(choice->winner, operands);
    return true;
  } catch (const OutOfMemory&) {
    // The general kernel needs no workspace, but a reproducible result must not depend on free memory.
    if (key.precision.is_deterministic || !key.precision.forced(key.op).empty()) throw;
  } catch (const Error&) {
    if (!key.precision.forced(key.op).empty()) throw;
  }
  choice->record->count_failure();
  return false;
}

Tuner::Choice Tuner::choose(const TuningKey& key, const Operands& operands, Candidates candidates,
                            bool* has_run) {
  TuningChoice choice{operands.engine.name(), key.op, describe(operands), std::string(general)};
  for (const Candidate& candidate : candidates) choice.candidates.push_back({candidate.name});
  const std::string_view forced = key.precision.forced(key.op);
  narrow_down(candidates, forced, choice);

  const Candidate* winner = nullptr;
  if (candidates.size() > 1 && !key.precision.is_deterministic && is_worth_timing(operands)) {
    const std::string stored_key = key_on_disk(operands, choice, candidates);
    const auto cached = std::ranges::find(candidates, winners_.load(stored_key), &Candidate::name);
    if (cached != candidates.end()) {
      winner = &*cached;
      choice.basis = Basis::cached;
    } else if (!key.is_for_recordings &&
               timed_problems_[static_cast<std::size_t>(key.op)]++ < most_timed_problems) {
      winner = fastest(candidates, operands, choice.candidates);
      choice.basis = Basis::timed;
      if (winner != nullptr) winners_.store(stored_key, winner->name);
    }
  }
  if (choice.basis == Basis::untimed && !candidates.empty()) {
    const bool tries = has_run != nullptr && !key.is_for_recordings;
    winner = tries ? first_that_runs(candidates, operands) : &candidates.front();
    if (tries) *has_run = winner != nullptr;
  }
  // Keep a forced candidate that failed, so that running it throws its error.
  if (winner == nullptr && !forced.empty() && !candidates.empty()) winner = &candidates.front();

  if (winner != nullptr) choice.winner = winner->name;
  return {winner != nullptr ? *winner : Candidate(), TuningRecord::publish(std::move(choice))};
}

}  // namespace kiln::detail::runtime
