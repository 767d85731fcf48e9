#include "runtime/tuning/trials.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <vector>

#include "kiln/core/error.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::runtime {
namespace {

/// A later candidate must win by more than the timing noise.
constexpr double winning_ratio = 0.99;
/// A timed batch lasts this long, so that launch and synchronization overhead do not decide the winner.
constexpr double batch_seconds = 2e-3;
constexpr double most_repeats = 32;
constexpr int rounds = 4;
/// A candidate that has taken this long is not timed again.
constexpr double enough_seconds = 50e-3;

/// A candidate with its workspace, which must outlive any graph recorded from it.
class Trial {
 public:
  Trial(const Candidate& candidate, const Operands& operands) : candidate_(candidate), operands_(operands) {
    if (candidate.workspace_bytes > 0) workspace_ = operands.engine.allocate(candidate.workspace_bytes);
  }

  void run() const { candidate_.run(operands_, workspace_); }

  std::function<void()> batch(int repeats) const {
    const std::function<void()> work = [this, repeats] {
      for (int i = 0; i < repeats; ++i) run();
    };
    // A candidate that allocates cannot be recorded: the graph would use memory that has been freed.
    return operands_.made != nullptr ? work : operands_.engine.driver().batch(work);
  }

  /// For one run, out of `repeats` that are queued together.
  double seconds(int repeats) const {
    Pins pins;
    const Pins::Scope scope(pins);
    return seconds_of(batch(repeats)) / repeats;
  }

 private:
  double seconds_of(const std::function<void()>& launch) const {
    Driver& driver = operands_.engine.driver();
    driver.sync();
    const auto start = std::chrono::steady_clock::now();
    launch();
    driver.sync();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  const Candidate& candidate_;
  const Operands& operands_;
  Ref<Allocation> workspace_;
};

/// False if `attempt` throws an `Error` while the device is fine: a library may refuse a plan it proposed.
bool succeeds(const Operands& operands, const std::function<void()>& attempt) {
  try {
    attempt();
    return true;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    operands.engine.driver().sync();  // This throws if it was the device that failed.
    return false;
  }
}

}  // namespace

void run_candidate(const Candidate& candidate, const Operands& operands) { Trial(candidate, operands).run(); }

// `OutOfMemory` propagates, since a reproducible choice must not depend on how much memory is free.
const Candidate* first_that_runs(std::span<const Candidate> candidates, const Operands& operands) {
  for (const Candidate& candidate : candidates) {
    const auto attempt = [&] {
      const Trial trial(candidate, operands);
      trial.run();
      Pins pins;
      const Pins::Scope scope(pins);
      trial.batch(1);
    };
    if (succeeds(operands, attempt)) return &candidate;
  }
  return nullptr;
}

// A GPU's clock drops to as little as a fifth while the host compiles, and rises under load. So all
// candidates are compiled first, and then timed in turns.
const Candidate* fastest(std::span<const Candidate> candidates, const Operands& operands,
                         std::span<TuningChoice::Candidate> times) {
  const auto seconds_of = [&](const Candidate* candidate) -> double& {
    return std::ranges::find(times, candidate->name, &TuningChoice::Candidate::name)->seconds;
  };
  std::vector<const Candidate*> running;
  for (const Candidate& candidate : candidates) running.push_back(&candidate);
  std::exception_ptr out_of_memory;
  const auto try_each = [&](const std::function<void(const Trial&, double&)>& attempt) {
    std::erase_if(running, [&](const Candidate* candidate) {
      try {
        if (succeeds(operands, [&] { attempt(Trial(*candidate, operands), seconds_of(candidate)); }))
          return false;
      } catch (const OutOfMemory&) {
        out_of_memory = std::current_exception();
      }
      seconds_of(candidate) = 0;
      return true;
    });
  };

  try_each([](const Trial& trial, double& /*seconds*/) { trial.run(); });
  try_each([](const Trial& trial, double& seconds) { seconds = trial.seconds(1); });
  for (int round = 1; round < rounds; ++round) {
    try_each([&](const Trial& trial, double& seconds) {
      const auto repeats = static_cast<int>(std::clamp(batch_seconds / seconds, 1.0, most_repeats));
      if (round * seconds < enough_seconds) seconds = std::min(seconds, trial.seconds(repeats));
    });
  }

  const Candidate* best = nullptr;
  for (const Candidate* candidate : running) {
    if (best == nullptr || seconds_of(candidate) < winning_ratio * seconds_of(best)) best = candidate;
  }
  // The tuner caches a null result, so a temporary lack of memory must not produce one.
  if (best == nullptr && out_of_memory) std::rethrow_exception(out_of_memory);
  return best;
}

}  // namespace kiln::detail::runtime
