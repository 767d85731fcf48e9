#include "fusion/run/run_plan.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "fusion/run/compile_ahead.hpp"
#include "fusion/run/deferred_launch.hpp"
#include "fusion/run/verify.hpp"
#include "ops/shape_rules.hpp"
#include "runtime/engine.hpp"
#include "runtime/log.hpp"

namespace kiln::detail::fusion {
namespace {

/// A queue of fewer tensors gains nothing from a command graph or from compiling in parallel.
constexpr std::size_t least_tensors_together = 8;

using Steps = std::span<const Plan::Step>;

class PlanRunner {
 public:
  PlanRunner(Work& work, Executor& below, PlanCache& cache) : work_(work), below_(below), cache_(cache) {}

  std::exception_ptr run(const PlanChoice& choice) {
    const Plan& plan = *choice.plan;
    release(plan.unread);
    runtime::Engine* const engine = work_.slots.size() < least_tensors_together ? nullptr : engine_of(below_);
    if (engine == nullptr || engine->traits().synchronous) {
      for (Steps steps = plan.steps; !steps.empty();) steps = run_next(choice, steps);
    } else {
      attempt({}, [&] { engine->driver().run_together([&] { run_on_gpu(choice, *engine); }); });
    }
    return first_error_;
  }

  std::exception_ptr run_alone() {
    const Work::Op& op = work_.ops[0];
    const std::span<const Work::Slot> results = std::span(work_.slots).subspan(op.first_result);
    if (std::ranges::none_of(results, &Work::Slot::is_held) && !checks_indices(op.call.op)) return nullptr;
    // The slots before the results are the distinct inputs, so the counts match only if none is read twice.
    attempt(std::array<std::size_t, 1>{},
            [&] { run_op(op, [&](std::size_t) { return op.first_result == op.inputs.size(); }); });
    return first_error_;
  }

 private:
  void run_step(const PlanChoice& choice, const Plan::Step& step) {
    if (step.fused) {
      GroupRun run(work_, step, below_, choice.is_exact ? nullptr : &choice.plan->misfits);
      run_fused(run, step);
    } else {
      run_unfused(step.ops[0], step.is_last_use);
    }
  }

  /// Runs the first step, or a prologue and its product, and returns the rest.
  Steps run_next(const PlanChoice& choice, Steps steps) {
    const std::size_t count = DeferredLaunch::suits(steps, work_) ? 2 : 1;
    std::optional<DeferredLaunch> deferred;
    if (count == 2) {
      deferred.emplace(work_, below_, steps[0], steps[1], [&](const std::exception_ptr& cause) {
        salvage(GroupRun(work_, steps[0], below_, choice.is_exact ? nullptr : &choice.plan->misfits),
                steps[0], cause);
      });
    }
    for (const Plan::Step& step : steps.first(count)) run_step(choice, step);
    if (deferred) deferred->run_alone();
    for (const Plan::Step& step : steps.first(count)) release(step.dead_after);
    return steps.subspan(count);
  }

  /// When a step of this run or of the last has had to compile a kernel, the next steps probably will too.
  void run_on_gpu(const PlanChoice& choice, runtime::Engine& engine) {
    std::int64_t compilations = engine.mark_compilations();
    std::unique_ptr<runtime::CompilePool> pool;
    for (Steps steps = choice.plan->steps; !steps.empty(); steps = run_next(choice, steps)) {
      if (!(pool && pool->is_busy()) && engine.driver().compilations() != compilations) {
        compilations = engine.driver().compilations();
        pool = compile_ahead(work_, steps, choice.is_exact, engine);
      }
    }
  }

  const std::exception_ptr* failure_among_inputs(const Work::Op& op) const {
    for (const std::size_t input : op.inputs) {
      if (work_.slots[input].failure) return &work_.slots[input].failure;
    }
    return nullptr;
  }

  void fail_results(const Work::Op& op, const std::exception_ptr& failure) {
    for (Work::Slot& slot : std::span(work_.slots).subspan(op.first_result, op.call.results.size())) {
      slot.value = {};
      slot.failure = failure;
    }
  }

  template <class Action>
  void attempt(std::span<const std::size_t> ops, const Action& action) {
    try {
      action();
    } catch (...) {
      if (!first_error_) first_error_ = std::current_exception();
      for (const std::size_t op : ops) fail_results(work_.ops[op], std::current_exception());
    }
  }

  void release(std::span<const std::size_t> slots) {
    for (const std::size_t slot : slots) work_.slots[slot].value = {};
  }

  void run_unfused(std::size_t op, const std::vector<bool>& is_last_use) {
    attempt({&op, 1}, [&] { run_op(work_.ops[op], [&](std::size_t i) { return is_last_use[i]; }); });
  }

  /// Input `i` is moved into the op, which may overwrite it, if `hands_over(i)`.
  template <class HandsOver>
  void run_op(const Work::Op& op, const HandsOver& hands_over) {
    if (const std::exception_ptr* const failure = failure_among_inputs(op)) return fail_results(op, *failure);
    SmallVector<ops::Handle, 4> inputs;
    for (std::size_t i = 0; i < op.inputs.size(); ++i) {
      ops::Handle& value = work_.slots[op.inputs[i]].value;
      inputs.emplace_back(hands_over(i) ? std::move(value) : ops::Handle(value));
    }
    Handles results = work_.updates.empty() && work_.deferred == nullptr ? below_.run(op.call, inputs)
                                                                         : run_for_slots(op, inputs);
    for (std::size_t i = 0; i < results.size(); ++i)
      work_.slots[op.first_result + i].value = std::move(results[i]);
  }

  Handles run_for_slots(const Work::Op& op, std::span<ops::Handle> inputs) {
    SmallVector<std::size_t, 4> slots;
    while (slots.size() < op.call.results.size()) slots.push_back(op.first_result + slots.size());
    return run_launch(work_, below_, op.call, inputs, slots);
  }

  /// A group that has a failed input or runs out of memory runs op by op, to save its other results.
  void run_fused(GroupRun& run, const Plan::Step& step) {
    const auto reads_failure = [&](std::size_t op) { return failure_among_inputs(work_.ops[op]) != nullptr; };
    if (std::ranges::any_of(step.ops, reads_failure) || std::ranges::any_of(step.head, reads_failure))
      return salvage(run, step, nullptr);
    attempt(step.ops, [&] {
      try {
        run_group(run, *step.fused);
      } catch (const OutOfMemory&) {
        salvage(run, step, std::current_exception());
      }
    });
    if (step.keeps_product) complete_head(step);
  }

  /// Gives each result of the head its value or its failure.
  void complete_head(const Plan::Step& step) {
    for (const std::size_t op : step.head) {
      const Work::Slot& result = work_.slots[work_.ops[op].first_result];
      if (!result.value && !result.failure) run_unfused(op, std::vector<bool>(work_.ops[op].inputs.size()));
    }
  }

  /// Runs the remaining ops unfused. An op whose input the fused launches overwrote fails with `cause`.
  void salvage(const GroupRun& run, const Plan::Step& step, const std::exception_ptr& cause) {
    const auto is_lost = [&](std::size_t slot) {
      return !work_.slots[slot].value && !work_.slots[slot].failure;
    };
    complete_head(step);
    for (const GroupRun::Remaining& remaining : run.remaining()) {
      const std::size_t op = step.ops[remaining.node];
      if (std::ranges::any_of(work_.ops[op].inputs, is_lost)) {
        attempt({&op, 1}, [&] { std::rethrow_exception(cause); });
      } else {
        run_unfused(op, remaining.is_last_use);
      }
    }
  }

  void run_group(GroupRun& run, const FusedGroup& fused) {
    if (!is_verifying()) return run_or_recover(run, fused);
    const Reference reference(run);
    run_or_recover(run, fused);
    reference.compare(run);
  }

  void run_or_recover(GroupRun& run, const FusedGroup& fused) {
    if (fused.has_failed) {
      run.complete_unfused();
      return;
    }
    try {
      run.run_fused();
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      if (!run.complete_unfused()) throw;
      fused.has_failed = true;
      ++cache_.recoveries;
      runtime::write_log(fmt::format("\"{}\" failed, so [{}] runs unfused: {}\n",
                                     fused.match->provider->name(), names_of(fused.match->group),
                                     error.what()));
    }
  }

  Work& work_;
  Executor& below_;
  PlanCache& cache_;
  std::exception_ptr first_error_;
};

}  // namespace

std::exception_ptr run_plan(const PlanChoice& choice, Work& work, Executor& below, PlanCache& cache) {
  return PlanRunner(work, below, cache).run(choice);
}

[[gnu::flatten]] std::exception_ptr run_lone_op(Work& work, Executor& below, PlanCache& cache) {
  return PlanRunner(work, below, cache).run_alone();
}

}  // namespace kiln::detail::fusion
