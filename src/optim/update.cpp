#include "optim/update.hpp"

#include <algorithm>
#include <cmath>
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

void apply_rule(const AnyRule& rule, const optim::Description& about, const AnyCell& parameter,
                std::span<const AnyCell> state, AnyTensor gradient, const AnyTensor& lr,
                const AnyTensor& is_usable) {
  // `values` holds the parameter, its moments and its step count.
  auto values = SmallVector<AnyTensor, 6>::of(parameter.value());
  Executor& top = values[0].executor();
  const TensorSpec spec = values[0].spec();
  if (spec != gradient.spec() && spec != TensorSpec{gradient.shape(), compute_type(gradient.dtype())}) {
    fail("{}: expected a {} gradient of shape {}, got a {} one of shape {}", about.name, spec.dtype,
         spec.shape, gradient.dtype(), gradient.shape());
  }
  for (std::size_t i = 0; i < state.size(); ++i) {
    const auto [shape, dtype] = state_spec(about, i, spec);
    values.push_back(cast(transfer(state[i].value(), top), dtype));
    if (values.back().shape() != shape)
      fail("{}: the optimizer's state has shape {}, but the parameter {}", about.name, values.back().shape(),
           spec.shape);
  }

  const FormulaScope formula;
  const ScopedValue unobserved(scalar_observer, nullptr);
  const ScopedValue uncast(autocast_mode, std::nullopt);
  const bool is_erased = rule.is_erased();
  const auto operand = [&](const AnyTensor& x) {
    return is_erased && x.defined() ? runtime::unwrap_to_queue(x) : x;
  };
  for (AnyTensor& value : values) value = operand(value);
  const AnyTensor counts = operand(is_usable);
  AnyUpdate update{widen(values[0]), widen(operand(std::exchange(gradient, {}))), operand(lr), {}, {}};
  for (std::size_t i = 1; i < state.size(); ++i) update.moments.push_back(values[i]);
  if (!state.empty())
    update.step = values.back() = values.back() + (counts.defined() ? Operand(counts) : Operand(1));

  rule.update(update);
  if (update.moments.size() != about.moments().size())
    fail("{}: its update changed the number of moments", about.name);
  for (std::size_t i = 0; i <= update.moments.size(); ++i) {
    AnyTensor& next = i == 0 ? update.parameter : update.moments[i - 1];
    if (next.shape() != spec.shape || !is_floating(next.dtype())) {
      fail("{}: its update gave {} as {}{}, but the parameter is {}{}", about.name,
           i == 0 ? "the result" : state_name(about, i - 1), next.dtype(), next.shape(), spec.dtype,
           spec.shape);
    }
    next = cast(std::move(next), values[i].dtype());
    values[i] = counts.defined() ? where(counts, std::move(next), std::move(values[i])) : std::move(next);
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const AnyCell& cell = i == 0 ? parameter : state[i - 1];
    cell.set(is_erased ? runtime::wrap_from_queue(top, values[i]) : values[i]);
  }
}

}  // namespace detail
}  // namespace kiln
