#include "fusion/run/compile_ahead.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <optional>
#include <utility>

#include "fusion/plan_cache.hpp"
#include "fusion/run/deferred_launch.hpp"
#include "fusion/run/group_run.hpp"
#include "fusion/run/run_plan.hpp"
#include "platform/host.hpp"
#include "runtime/log.hpp"
#include "runtime/modes.hpp"
#include "runtime/rehearsal.hpp"

namespace kiln::detail::fusion {
namespace {

/// Returns false if an input has failed.
bool rehearse_op(Work& work, const Plan::Step& step, Executor& stage) {
  const Work::Op& op = work.ops[step.ops[0]];
  SmallVector<ops::Handle, 4> inputs;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    Work::Slot& input = work.slots[op.inputs[i]];
    if (input.failure) return false;
    inputs.emplace_back(step.is_last_use[i] ? std::move(input.value) : ops::Handle(input.value));
  }
  const Slots slots = results_of(step, work);
  Handles results = run_launch(work, stage, op.call, inputs, slots);
  for (std::size_t i = 0; i < slots.size(); ++i) work.slots[slots[i]].value = std::move(results[i]);
  return true;
}

/// Returns false at a user's optimization, which expects to run once and on its own backend.
bool rehearse_step(Work& work, const Plan::Step& step, bool is_exact, Executor& stage) {
  if (!step.fused) return rehearse_op(work, step, stage);
  if (dynamic_cast<const BuiltinProvider*>(step.fused->match->provider.get()) == nullptr) return false;
  std::atomic<std::size_t> misfits{0};
  GroupRun run(work, step, stage, is_exact ? nullptr : &misfits);
  run.run_fused();
  if (step.keeps_product) run.run_head();
  return true;
}

void rehearse(Work& work, std::span<const Plan::Step> steps, bool is_exact, Executor& stage) {
  const auto run_step = [&](const Plan::Step& step) { return rehearse_step(work, step, is_exact, stage); };
  while (!steps.empty()) {
    const std::span next = steps.first(DeferredLaunch::suits(steps, work) ? 2 : 1);
    std::optional<DeferredLaunch> deferred;
    if (next.size() == 2)
      deferred.emplace(work, stage, next[0], next[1],
                       [](const std::exception_ptr& cause) { std::rethrow_exception(cause); });
    if (!std::ranges::all_of(next, run_step)) return;
    for (const Plan::Step& step : next) {
      for (const std::size_t slot : step.dead_after) work.slots[slot].value = {};
    }
    steps = steps.subspan(next.size());
  }
}

/// Whatever goes wrong ahead of time goes wrong again in the step that it concerns, which reports it.
void ignoring_errors(const auto& action) {
  try {
    action();
  } catch (const std::exception&) {
    return;
  }
}

}  // namespace

std::unique_ptr<runtime::CompilePool> compile_ahead(const Work& work, std::span<const Plan::Step> steps,
                                                    bool is_exact, runtime::Engine& engine) {
  // The log shows each kernel beside its step.
  if (available_cores() == 1 || runtime::is_logging() || engine.driver().is_recording()) return nullptr;
  std::unique_ptr<runtime::CompilePool> pool;
  const runtime::ScopedModes untraced({});
  ignoring_errors([&] {
    runtime::Rehearsal rehearsal(engine);
    Work copy{work.ops, {}, {}};
    for (const Work::Slot& slot : work.slots) {
      Work::Slot& own = copy.slots.emplace_back(slot.tensor, slot.is_input);
      own.failure = slot.failure;
      if (slot.value) own.value = rehearsal.stand_in_for(slot.value);
    }
    ignoring_errors([&] { rehearse(copy, steps, is_exact, rehearsal.executor()); });
    pool = std::make_unique<runtime::CompilePool>(rehearsal.take_missing());
  });
  return pool;
}

}  // namespace kiln::detail::fusion
