#include "fusion/run/compile_ahead.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>

#include "fusion/plan_cache.hpp"
#include "fusion/run/group_run.hpp"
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
    ops::Handle& value = work.slots[op.inputs[i]].value;
    if (!value) return false;
    inputs.emplace_back(step.is_last_use[i] ? std::move(value) : ops::Handle(value));
  }
  std::size_t slot = op.first_result;
  for (ops::Handle& result : stage.run(op.call, inputs)) work.slots[slot++].value = std::move(result);
  return true;
}

/// Stops before a user's optimization, which expects to run once and on its own backend.
void rehearse(Work& work, std::span<const Plan::Step> steps, bool is_exact, Executor& stage) {
  std::atomic<std::size_t> misfits{0};
  for (const Plan::Step& step : steps) {
    if (step.fused) {
      if (dynamic_cast<const BuiltinProvider*>(step.fused->match->provider.get()) == nullptr) return;
      GroupRun run(work, step, stage, is_exact ? nullptr : &misfits);
      run.run_fused();
      if (step.keeps_product) run.run_head();
    } else if (!rehearse_op(work, step, stage)) {
      return;
    }
    for (const std::size_t slot : step.dead_after) work.slots[slot].value = {};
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
      if (slot.value) own.value = rehearsal.stand_in_for(slot.value);
    }
    ignoring_errors([&] { rehearse(copy, steps, is_exact, rehearsal.executor()); });
    pool = std::make_unique<runtime::CompilePool>(rehearsal.take_missing());
  });
  return pool;
}

}  // namespace kiln::detail::fusion
