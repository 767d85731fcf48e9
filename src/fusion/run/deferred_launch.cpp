#include "fusion/run/deferred_launch.hpp"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

#include "fusion/epilogues.hpp"
#include "fusion/prologues.hpp"
#include "fusion/run/run_plan.hpp"
#include "fusion/run/verify.hpp"
#include "kiln/core/error.hpp"
#include "ops/fused_nests.hpp"

namespace kiln::detail::fusion {
namespace {

bool are_intact(std::span<const ops::Handle> inputs) {
  return std::ranges::all_of(inputs, [](const ops::Handle& input) { return static_cast<bool>(input); });
}

}  // namespace

DeferredLaunch::DeferredLaunch(Work& work, Executor& below, const Plan::Step& group,
                               const Plan::Step& product, Salvage salvage)
    : work_(work),
      below_(below),
      group_(group),
      product_(product),
      salvage_(std::move(salvage)),
      factor_slot_(product_of(product, work).inputs[0]) {
  work.deferred = this;
}

DeferredLaunch::~DeferredLaunch() {
  work_.deferred = nullptr;
  if (has_dropped_factor_) work_.slots[factor_slot_].failure = nullptr;
}

bool DeferredLaunch::suits(std::span<const Plan::Step> steps, const Work& work) {
  return steps[0].is_prologue && !is_verifying() &&
         repays_fusing(work.slots[product_of(steps[1], work).inputs[0]].tensor->spec());
}

bool DeferredLaunch::defer(Launch launch, std::span<ops::Handle> inputs) {
  std::size_t slot = factor_slot_;
  for (const std::size_t view : std::views::reverse(launch.views)) {
    const Work::Op& op = work_.ops[view];
    if (op.first_result == slot && std::holds_alternative<ops::Reshape>(op.call.op)) slot = op.inputs[0];
  }
  factor_ = static_cast<std::size_t>(std::ranges::find(launch.results, slot) - launch.results.begin());
  if (factor_ == launch.results.size()) return false;

  // A view of anything else runs now, since the product's step may take its source.
  for (const std::size_t view : std::exchange(launch.views, {})) {
    if (work_.slots[work_.ops[view].inputs[0]].value) {
      run_view(view);
    } else {
      launch.views.push_back(view);
    }
  }
  launch_ = std::move(launch);
  for (ops::Handle& input : inputs) inputs_.push_back(std::move(input));
  is_waiting_ = true;
  return true;
}

Handles DeferredLaunch::run_with(const ops::Call& product, std::span<ops::Handle> inputs,
                                 std::span<const std::size_t> slots) {
  const auto factor = std::ranges::find_if(inputs, [](const ops::Handle& input) { return !input; });
  try {
    is_waiting_ = false;
    return run_joined(product, inputs, static_cast<std::size_t>(factor - inputs.begin()), slots);
  } catch (...) {
    is_waiting_ = are_intact(inputs_);
    is_waiting_ ? run_alone() : give_up(std::current_exception());
    *factor = work_.slots[factor_slot_].value;
    if (!are_intact(inputs)) throw;
  }
  return run_launch(work_, below_, product, inputs, slots);
}

Handles DeferredLaunch::run_joined(const ops::Call& product, std::span<ops::Handle> inputs, std::size_t place,
                                   std::span<const std::size_t> slots) {
  const Fused& nest = std::get<Fused>(launch_->call.op);
  Work::Slot& factor = work_.slots[factor_slot_];
  const bool is_kept = keeps_factor();
  const auto body = std::make_shared<FusedNests>();
  body->prologue = std::make_shared<FusedPrologue>(
      FusedPrologue{nest.nests, inputs_.size(), launch_->results.size(), factor_, factor.tensor->shape(),
                    is_kept, product.op, place});
  ops::Call joined{Fused{body, nest.arguments}, product.results};
  for (const TensorSpec& result : launch_->call.results) joined.results.push_back(result);

  SmallVector<ops::Handle*, 16> sources;
  for (ops::Handle& input : inputs) {
    if (input) sources.push_back(&input);
  }
  for (ops::Handle& input : inputs_) sources.push_back(&input);
  SmallVector<ops::Handle, 16> handles;
  for (ops::Handle* const source : sources) handles.push_back(std::move(*source));
  Handles values;
  try {
    values = run_launch(work_, below_, joined, handles, slots);
  } catch (...) {
    for (std::size_t i = 0; i < sources.size(); ++i) *sources[i] = std::move(handles[i]);
    throw;
  }

  store(std::span(values).subspan(slots.size()));
  values.resize(slots.size());
  has_dropped_factor_ = !is_kept;
  if (has_dropped_factor_) {
    // Only a recovery from a failure later in the product's step could read it.
    static const auto not_kept = std::make_exception_ptr(Error("fusion: a prologue's result was not kept"));
    factor.value = {};
    factor.failure = not_kept;
  }
  return values;
}

void DeferredLaunch::run_alone() {
  if (!std::exchange(is_waiting_, false)) return;
  try {
    Handles values = below_.run(launch_->call, inputs_);
    store(values);
  } catch (...) {
    give_up(std::current_exception());
  }
}

bool DeferredLaunch::keeps_factor() const {
  const auto is_dead = [&](std::size_t slot) {
    return std::ranges::binary_search(group_.dead_after, slot) ||
           std::ranges::binary_search(product_.dead_after, slot);
  };
  const auto has_dead_result = [&](std::size_t view) { return is_dead(work_.ops[view].first_result); };
  return !is_dead(launch_->results[factor_]) || !std::ranges::all_of(launch_->views, has_dead_result);
}

void DeferredLaunch::run_view(std::size_t op) {
  const Work::Op& view = work_.ops[op];
  ops::Handle viewed = work_.slots[view.inputs[0]].value;
  work_.slots[view.first_result].value = std::move(below_.run(view.call, {&viewed, 1})[0]);
}

void DeferredLaunch::store(std::span<ops::Handle> values) {
  for (std::size_t i = 0; i < values.size(); ++i)
    work_.slots[launch_->results[i]].value = std::move(values[i]);
  for (const std::size_t view : launch_->views) run_view(view);
}

void DeferredLaunch::give_up(const std::exception_ptr& cause) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i]) work_.slots[launch_->inputs[i]].value = std::move(inputs_[i]);
  }
  salvage_(cause);
}

}  // namespace kiln::detail::fusion
