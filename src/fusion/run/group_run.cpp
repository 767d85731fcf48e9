#include "fusion/run/group_run.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "fusion/run/deferred_launch.hpp"
#include "fusion/run/run_plan.hpp"
#include "ops/fused_nests.hpp"
#include "ops/shape_rules.hpp"

namespace kiln {
namespace detail::fusion {

GroupRun::GroupRun(Work& work, const Plan::Step& step, Executor& below, std::atomic<std::size_t>* misfits)
    : work_(work), step_(step), fused_(*step.fused), below_(below), misfits_(misfits) {
  if (misfits == nullptr) return;
  const std::vector<Group::Value>& values = fused_.match->group.values;
  const auto spec_of = [&](std::size_t value) -> const TensorSpec& {
    return work.slots[fused_.slots[value]].tensor->spec();
  };
  for (std::size_t value = 0; value < values.size(); ++value) {
    if (spec_of(value) == values[value].spec) continue;
    if (!resized_) resized_ = fused_.match->group;
    resized_->values[value].spec = spec_of(value);
    if (const std::optional<std::size_t> node = values[value].producer)
      resized_->nodes[*node].call = without_numbers(call(*node));
  }
}

void GroupRun::run_misfit() {
  *misfits_ += step_.ops.size();
  complete_unfused();
}

const ops::Call& GroupRun::call(std::size_t node) const {
  if (node >= step_.ops.size()) fail("fusion: there is no node {} in a group of {}", node, step_.ops.size());
  return work_.ops[step_.ops[node]].call;
}

ops::Handle& GroupRun::handle(std::size_t value) const {
  if (value >= fused_.slots.size())
    fail("fusion: there is no value {} in a group with {}", value, fused_.slots.size());
  return work_.slots[fused_.slots[value]].value;
}

const ops::Handle& GroupRun::present(std::size_t value) const {
  const ops::Handle& found = handle(value);
  if (!found) fail("fusion: \"{}\" has not computed value {} of its group", provider().name(), value);
  return found;
}

void GroupRun::run_fused() {
  Context context(*this);
  fused_.match->optimization->run(context);
  if (step_.is_prologue && work_.deferred != nullptr && work_.deferred->is_waiting()) return;
  for (std::size_t value = 0; value < group().values.size(); ++value) {
    if (group().values[value].is_output()) present(value);
  }
}

void GroupRun::run_unfused(std::size_t node) {
  const ops::Call& op = call(node);
  run_below(op, group().nodes[node].inputs, {}, group().nodes[node].results);
}

std::vector<GroupRun::Remaining> GroupRun::remaining() const {
  const std::vector<Group::Node>& nodes = group().nodes;
  std::vector<bool> is_needed;
  for (const Group::Value& value : group().values) is_needed.push_back(value.is_output());

  const auto is_unread = [&](std::size_t node) {
    const auto reads = [&](const Group::Node& other) {
      return std::ranges::count(other.inputs, nodes[node].results[0]) > 0;
    };
    return checks_indices(nodes[node].call.op) && std::ranges::none_of(nodes, reads);
  };
  std::vector<Remaining> steps;
  for (std::size_t node = nodes.size(); node-- > 0;) {
    const auto is_missing = [&](std::size_t value) { return is_needed[value] && !handle(value); };
    // An op that nothing reads is in the group only to check its indices.
    if (!is_needed[nodes[node].results[0]] && is_unread(node)) is_needed[nodes[node].results[0]] = true;
    if (std::ranges::none_of(nodes[node].results, is_missing)) continue;
    std::vector<bool> is_last_use(nodes[node].inputs.size());
    for (std::size_t i = is_last_use.size(); i-- > 0;) {
      const std::size_t input = nodes[node].inputs[i];
      is_last_use[i] = !is_needed[input] && fused_.is_dead_after[input];
      is_needed[input] = true;
    }
    steps.push_back({node, std::move(is_last_use)});
  }
  std::ranges::reverse(steps);
  return steps;
}

bool GroupRun::complete_unfused() {
  run_head();
  const std::vector<Group::Node>& nodes = group().nodes;
  const std::vector<Remaining> steps = remaining();
  const auto is_lost = [&](std::size_t input) { return !group().values[input].producer && !handle(input); };
  for (const Remaining& step : steps) {
    if (std::ranges::any_of(nodes[step.node].inputs, is_lost)) return false;
  }
  for (const auto& [node, is_last_use] : steps)
    run_below(call(node), nodes[node].inputs, is_last_use, nodes[node].results);
  return true;
}

GroupRun::Input GroupRun::input_of(std::size_t value, bool is_last_use) const {
  present(value);
  return {fused_.slots[value], is_last_use && fused_.is_dead_after[value]};
}

SmallVector<ops::Handle, 8> GroupRun::take(std::span<const Input> inputs) {
  for (const Input& input : inputs) {
    if (const std::exception_ptr& failure = work_.slots[input.slot].failure) std::rethrow_exception(failure);
  }
  SmallVector<ops::Handle, 8> handles;
  for (const auto [slot, is_handed_over] : inputs) {
    ops::Handle& value = work_.slots[slot].value;
    handles.push_back(is_handed_over ? std::move(value) : ops::Handle(value));
  }
  return handles;
}

void GroupRun::put_back(std::span<const Input> inputs, std::span<ops::Handle> handles) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_handed_over) work_.slots[inputs[i].slot].value = std::move(handles[i]);
  }
}

Slots GroupRun::slots_of(std::span<const std::size_t> values) const {
  Slots slots;
  for (const std::size_t value : values) slots.push_back(fused_.slots[value]);
  return slots;
}

void GroupRun::run_on_slots(const ops::Call& call, std::span<const Input> inputs,
                            std::span<const std::size_t> results) {
  SmallVector<ops::Handle, 8> handles = take(inputs);
  try {
    Handles values = run_launch(work_, below_, call, handles, results);
    for (std::size_t i = 0; i < results.size(); ++i) work_.slots[results[i]].value = std::move(values[i]);
  } catch (...) {
    put_back(inputs, handles);
    throw;
  }
}

bool GroupRun::defer(const ops::Call& call, std::span<const std::size_t> inputs,
                     const std::vector<bool>& is_last_use, std::span<const std::size_t> results,
                     std::span<const std::size_t> views) {
  if (!step_.is_prologue || work_.deferred == nullptr) return false;
  SmallVector<Input, 8> given;
  for (std::size_t i = 0; i < inputs.size(); ++i) given.push_back(input_of(inputs[i], is_last_use[i]));
  Slots view_ops;
  for (const std::size_t node : views) view_ops.push_back(step_.ops[node]);
  SmallVector<ops::Handle, 8> handles = take(given);
  try {
    if (work_.deferred->defer({call, slots_of(inputs), slots_of(results), view_ops}, handles)) return true;
  } catch (...) {
    put_back(given, handles);
    throw;
  }
  put_back(given, handles);
  return false;
}

void GroupRun::run_below(const ops::Call& call, std::span<const std::size_t> inputs,
                         const std::vector<bool>& is_last_use, std::span<const std::size_t> results) {
  SmallVector<Input, 8> given;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (awaits_head(inputs[i])) run_head();
    given.push_back(input_of(inputs[i], i < is_last_use.size() && is_last_use[i]));
  }
  run_on_slots(call, given, slots_of(results));
}

void GroupRun::run_ops(std::span<const std::size_t> ops) {
  for (const std::size_t index : ops) {
    const Work::Op& op = work_.ops[index];
    SmallVector<Input, 3> inputs;
    for (const std::size_t slot : op.inputs) inputs.push_back({slot});
    run_on_slots(op.call, inputs, {&op.first_result, 1});
  }
  // Only the last result may refer to the product, so that the group can overwrite it.
  if (!step_.keeps_product) forget(std::span(step_.head).first(step_.head.size() - 1));
}

void GroupRun::forget(std::span<const std::size_t> ops) {
  for (const std::size_t op : ops) work_.slots[work_.ops[op].first_result].value = {};
}

void GroupRun::run_head() {
  if (awaits_head(step_.head_value)) run_ops(step_.head);
}

void GroupRun::run_after_head(ops::Call call, std::span<const std::size_t> inputs,
                              const std::vector<bool>& is_last_use, std::span<const std::size_t> results) {
  const Work::Op& product = work_.ops[step_.head[0]];
  std::shared_ptr<const FusedNests>& body = std::get<Fused>(call.op).nests;
  FusedEpilogue epilogue{product.call.op,
                         product.call.results[0],
                         product.inputs.size(),
                         true,
                         body,
                         {},
                         group().values[step_.head_value].spec.shape};
  SmallVector<Input, 8> given;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != step_.head_value) {
      given.push_back(input_of(inputs[i], is_last_use[i]));
      continue;
    }
    epilogue.places.push_back(i);
    epilogue.keeps_product = step_.keeps_product || !is_last_use[i];
  }
  for (const std::size_t slot : product.inputs) given.push_back({slot});
  Slots slots = slots_of(results);
  const bool keeps_product = epilogue.keeps_product;
  if (keeps_product) {
    slots.push_back(product.first_result);
    call.results.push_back(epilogue.product_spec);
  }
  body = std::make_shared<FusedNests>(FusedNests{.members = {}, .epilogue = std::move(epilogue)});
  run_on_slots(call, given, slots);
  if (keeps_product) run_ops(std::span(step_.head).subspan(1));
}

}  // namespace detail::fusion

namespace fusion {

const Group& Context::group() const { return run_.group(); }

const ops::Call& Context::call(std::size_t node) const { return run_.call(node); }

void Context::run_unfused(std::size_t node) { run_.run_unfused(node); }

detail::Executor& Context::executor() const { return run_.below(); }

detail::AnyTensor Context::get(std::size_t value, bool is_right_backend) const {
  if (!is_right_backend)
    detail::fail("fusion: \"{}\" asks for a tensor of another backend than its registry's",
                 run_.provider().name());
  return {run_.present(value), executor()};
}

void Context::set_erased(std::size_t value, detail::AnyTensor tensor) {
  ops::Handle& target = run_.handle(value);
  const Group::Value& expected = group().values[value];
  if (!expected.producer)
    detail::fail("fusion: \"{}\" sets value {}, an input of its group", run_.provider().name(), value);
  if (tensor.spec() != expected.spec || &tensor.executor() != &executor()) {
    detail::fail("fusion: value {} must be {} {} on {}, but \"{}\" gives {} {} on {}", value,
                 expected.spec.dtype, expected.spec.shape, executor().name(), run_.provider().name(),
                 tensor.dtype(), tensor.shape(), tensor.executor().name());
  }
  target = std::move(tensor).handle();
}

}  // namespace fusion
}  // namespace kiln
