#include "fusion/run_plan.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "fusion/verify.hpp"
#include "runtime/log.hpp"

namespace kiln::detail::fusion {
namespace {

class PlanRunner {
 public:
  PlanRunner(Work& work, Executor& below, PlanCache& cache) : work_(work), below_(below), cache_(cache) {}

  std::exception_ptr run(const Plan& plan) {
    release(plan.unread);
    for (const Plan::Step& step : plan.steps) {
      if (step.fused) {
        run_fused(step);
      } else {
        attempt(step.ops, [&] { run_op(work_.ops[step.ops[0]], step.dead_after); });
      }
      release(step.dead_after);
    }
    return first_error_;
  }

 private:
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

  /// The `dead` slots go first, so that the op can write over them.
  void run_op(const Work::Op& op, std::span<const std::size_t> dead) {
    if (const std::exception_ptr* const failure = failure_among_inputs(op)) return fail_results(op, *failure);
    SmallVector<ops::Handle, 4> inputs;
    for (const std::size_t input : op.inputs) inputs.emplace_back(work_.slots[input].value);
    release(dead);
    std::size_t slot = op.first_result;
    for (ops::Handle& result : below_.run(op.call, inputs)) work_.slots[slot++].value = std::move(result);
  }

  /// A group with a failed input runs op by op, so that its other results are unharmed.
  void run_fused(const Plan::Step& step) {
    const auto reads_failure = [&](std::size_t op) { return failure_among_inputs(work_.ops[op]) != nullptr; };
    if (std::ranges::none_of(step.ops, reads_failure)) return attempt(step.ops, [&] { run_group(step); });
    for (const std::size_t& op : step.ops) attempt({&op, 1}, [&] { run_op(work_.ops[op], {}); });
  }

  void run_group(const Plan::Step& step) {
    GroupRun run(work_, step, below_);
    if (!is_verifying()) return run_or_recover(run, *step.fused);
    const Reference reference(run);
    run_or_recover(run, *step.fused);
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
      runtime::write_log(fmt::format("\"{}\" failed, so [{}] runs unfused: {}\n", fused.provider->name(),
                                     names_of(fused.group), error.what()));
    }
  }

  Work& work_;
  Executor& below_;
  PlanCache& cache_;
  std::exception_ptr first_error_;
};

}  // namespace

std::exception_ptr run_plan(const Plan& plan, Work& work, Executor& below, PlanCache& cache) {
  return PlanRunner(work, below, cache).run(plan);
}

}  // namespace kiln::detail::fusion
