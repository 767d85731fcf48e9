#include "optim/update.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "kiln/autodiff/graph.hpp"
#include "ops/operators.hpp"
#include "ops/scopes.hpp"
#include "runtime/stack.hpp"

namespace kiln {

double optim::Description::exchange(const std::string& key, double value, bool is_integer, double least,
                                    double most) {
  const auto has_key = [&](const auto& option) { return option.first == key; };
  if (key == "lr" || key == "base_lr" || key == "parameters" || std::ranges::any_of(options_, has_key))
    detail::fail("{}: the option name '{}' is taken", name, key);
  if (stored_) value = stored_(key);
  if (!std::isfinite(value)) detail::fail("{}: expected a finite {}, got {}", name, key, value);
  if (value < least || value > most || (is_integer && (value != std::floor(value) || value >= 0x1p63)))
    detail::fail("the option {} cannot be {}", key, value);
  return options_.emplace_back(key, value).second;
}

namespace detail {

std::string_view state_name(const optim::Description& about, std::size_t index) {
  return index < about.moments().size() ? std::string_view(about.moments()[index].name) : "step";
}

TensorSpec state_spec(const optim::Description& about, std::size_t index, const TensorSpec& parameter) {
  if (index == about.moments().size()) return {{}, DType::i64};
  return {parameter.shape, compute_type(parameter.dtype)};
}

AnyTensor initial_state(const optim::Description& about, std::size_t index, const AnyTensor& parameter) {
  const TensorSpec spec = state_spec(about, index, parameter.spec());
  const double value = index < about.moments().size() ? about.moments()[index].initial : 0;
  if (autodiff::Graph::is_tracked(parameter)) return full(parameter.executor(), spec, value);
  // A broadcast scalar keeps the state of a frozen parameter from taking memory until it is trained.
  return expand(full(parameter.executor(), {{}, spec.dtype}, value), spec.shape);
}

namespace {

/// The ops of a rule stay together, uncast and unseen by `fit`.
struct RuleScope {
  FormulaScope formula;
  ScopedValue<ScalarObserver*> unobserved{scalar_observer, nullptr};
  ScopedValue<std::optional<DType>> uncast{autocast_mode, std::nullopt};
};

}  // namespace

void RuleRun::add(const AnyCell& parameter, std::span<const AnyCell> state, AnyTensor gradient,
                  const AnyTensor& lr, const AnyTensor& is_usable) {
  // Above this size, sharing a launch gains nothing.
  constexpr std::int64_t most_batched_elements = std::int64_t{1} << 22;
  // The queue's bookkeeping is quadratic in an op's operands.
  constexpr std::size_t most_batched_parameters = 64;

  auto operands = SmallVector<AnyTensor, 8>::of(parameter.value());
  const Target target{&parameter, state, &operands[0].executor()};
  const TensorSpec spec = operands[0].spec();
  if (spec != gradient.spec() && spec != TensorSpec{gradient.shape(), compute_type(gradient.dtype())}) {
    fail("{}: expected a {} gradient of shape {}, got a {} one of shape {}", about_.name, spec.dtype,
         spec.shape, gradient.dtype(), gradient.shape());
  }
  for (std::size_t i = 0; i < state.size(); ++i) {
    const auto [shape, dtype] = state_spec(about_, i, spec);
    operands.push_back(cast(transfer(state[i].value(), *target.top), dtype));
    if (operands.back().shape() != shape)
      fail("{}: the optimizer's state has shape {}, but the parameter {}", about_.name,
           operands.back().shape(), spec.shape);
  }
  operands.push_back(std::move(gradient));
  operands.push_back(lr);
  if (is_usable.defined()) operands.push_back(is_usable);
  if (rule_.is_erased()) {
    for (AnyTensor& operand : operands) operand = runtime::unwrap_to_queue(operand);
  }

  const RuleScope scope;
  const RuleFormulas::Entry* const formulas = formulas_for(operands);
  if (formulas == nullptr) {
    if (!state.empty()) operands[state.size()] = counted(counter_operands(operands))[0];
    const AnyTensors values = updated(operands);
    return store(target, values, operands[state.size()]);
  }

  const auto suits = [&](const Batch& batch) {
    return batch.formulas == formulas && batch.targets[0].top == target.top;
  };
  const bool is_alone = spec.shape.numel() > most_batched_elements;
  auto batch = is_alone ? batches_.end() : std::ranges::find_if(batches_, suits);
  if (batch == batches_.end()) batch = batches_.insert(batch, {formulas});
  batch->targets.push_back(target);
  std::ranges::move(operands, std::back_inserter(batch->operands));
  if (!is_alone && batch->targets.size() < most_batched_parameters) return;
  run(*batch);
  batches_.erase(batch);
}

void RuleRun::finish() {
  const RuleScope scope;
  for (Batch& batch : batches_) run(batch);
  batches_.clear();
}

AnyTensors RuleRun::counter_operands(std::span<const AnyTensor> operands) const {
  const std::size_t step = state_count(about_);
  return operands.size() > step + 3 ? AnyTensors{operands[step], operands.back()}
                                    : AnyTensors{operands[step]};
}

AnyTensors RuleRun::counted(std::span<const AnyTensor> operands) {
  return AnyTensors::of(operands[0] + (operands.size() > 1 ? Operand(operands[1]) : Operand(1)));
}

AnyTensors RuleRun::updated(std::span<const AnyTensor> operands) const {
  const std::size_t moments = about_.moments().size();
  const std::span rest = operands.subspan(1 + state_count(about_));
  const TensorSpec& spec = operands[0].spec();
  AnyUpdate update{widen(operands[0]), widen(rest[0]), rest[1], {}, {}};
  for (const AnyTensor& moment : operands.subspan(1, moments)) update.moments.push_back(moment);
  if (moments > 0) update.step = operands[1 + moments];

  rule_.update(update);
  if (update.moments.size() != moments) fail("{}: its update changed the number of moments", about_.name);
  AnyTensors values;
  for (std::size_t i = 0; i <= moments; ++i) {
    AnyTensor& next = i == 0 ? update.parameter : update.moments[i - 1];
    if (next.shape() != spec.shape || !is_floating(next.dtype())) {
      fail("{}: its update gave {} as {}{}, but the parameter is {}{}", about_.name,
           i == 0 ? "the result" : state_name(about_, i - 1), next.dtype(), next.shape(), spec.dtype,
           spec.shape);
    }
    next = cast(std::move(next), operands[i].dtype());
    values.push_back(rest.size() > 2 ? where(rest[2], std::move(next), operands[i]) : std::move(next));
  }
  return values;
}

const RuleFormulas::Entry* RuleRun::formulas_for(std::span<const AnyTensor> operands) {
  using fusion::Formula;
  // Operands of rank 0 promote by other rules, which a formula for any rank must not have built in.
  if (formulas_ == nullptr || !rule_.is_erased() || operands[0].rank() == 0 ||
      operands[0].shape().numel() == 0 || !Formula::runs_on(operands[0].executor()))
    return nullptr;
  auto entry = std::ranges::find_if(formulas_->entries, [&](const RuleFormulas::Entry& known) {
    return std::ranges::equal(known.dtypes, operands, {}, {}, &AnyTensor::dtype);
  });
  if (entry == formulas_->entries.end()) {
    RuleFormulas::Entry made{{}, {}, Formula::trace(operands, [&](auto given) { return updated(given); })};
    if (state_count(about_) > 0) made.count = Formula::trace(counter_operands(operands), counted);
    for (const AnyTensor& operand : operands) made.dtypes.push_back(operand.dtype());
    entry = formulas_->entries.insert(entry, std::move(made));
  }
  return entry->update ? &*entry : nullptr;
}

void RuleRun::run(Batch& batch) const {
  const std::size_t count = batch.targets.size();
  const std::size_t arity = batch.operands.size() / count;
  const auto operands_of = [&](std::size_t i) { return std::span(batch.operands).subspan(i * arity, arity); };
  AnyTensors steps(count);
  if (batch.formulas->count) {
    AnyTensors counters;
    for (std::size_t i = 0; i < count; ++i) {
      for (AnyTensor& operand : counter_operands(operands_of(i))) counters.push_back(std::move(operand));
    }
    steps = batch.formulas->count->apply(counters);
    for (std::size_t i = 0; i < count; ++i) operands_of(i)[state_count(about_)] = steps[i];
  }
  const AnyTensors values = batch.formulas->update->apply(batch.operands);
  const std::size_t each = values.size() / count;
  for (std::size_t i = 0; i < count; ++i)
    store(batch.targets[i], std::span(values).subspan(i * each, each), steps[i]);
}

void RuleRun::store(const Target& target, std::span<const AnyTensor> values, const AnyTensor& step) const {
  const auto set = [&](const AnyCell& cell, const AnyTensor& value) {
    cell.set(rule_.is_erased() ? runtime::wrap_from_queue(*target.top, value) : value);
  };
  for (std::size_t i = 0; i < values.size(); ++i)
    set(i == 0 ? *target.parameter : target.state[i - 1], values[i]);
  if (!target.state.empty()) set(target.state.back(), step);
}

}  // namespace detail
}  // namespace kiln
