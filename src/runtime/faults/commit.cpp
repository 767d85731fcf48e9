#include "runtime/faults/commit.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "codegen/lower_nest.hpp"
#include "ops/fused_nests.hpp"
#include "runtime/engine.hpp"
#include "runtime/faults/verdict_flag.hpp"
#include "runtime/graph/trace.hpp"
#include "runtime/modes.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::runtime {
namespace {

ScopedModes untraced() {
  return ScopedModes({.persistent = thread_modes.persistent, .graph = thread_modes.graph});
}

ArrayRef without_checks(const Array& array) { return view_of(array, array.layout()); }

ops::Call selection(const TensorSpec& spec) { return {ops::Map{ops::Fn::where, spec.dtype}, {spec}}; }

/// A recording sees only the op that computed `next`, since each replay commits anew.
void conclude(Update& update, ArrayRef value) {
  value->stamp = update.next->stamp;
  update = {{}, std::move(value)};
}

void conclude(Update& update, bool has_passed) {
  if (!has_passed) conclude(update, alias_of(*update.previous));
}

/// Selects each update's previous or next value on the device, in as few launches as possible.
void select_all(Engine& engine, std::span<Update* const> updates) {
  const ScopedModes modes = untraced();
  std::map<std::pair<std::int64_t, std::int64_t>, ArrayRef> flags;
  for (const Update* const update : updates) {
    const CheckRange range = update->next->checks;
    if (ArrayRef& flag = flags[{range.first, range.last}]; !flag) flag = verdict_flag(engine, range);
  }

  const auto nests = std::make_shared<FusedNests>();
  ops::Call call{Fused{nests, {}}, {}};
  std::vector<ArrayRef> inputs;
  for (Update* const update : updates) {
    const auto& [first, last] = update->next->checks;
    const ArrayRef& flag = flags.at({first, last});
    const TensorSpec& spec = call.results.emplace_back(update->next->spec());
    const std::array specs{&flag->spec(), &spec, &spec};
    nests->members.push_back({lower_to_nest(selection(spec), specs).nest->shared_from_this(),
                              spec.shape,
                              {},
                              std::vector<FusedNests::Access>(3),
                              {{call.results.size() - 1}}});
    inputs.insert(inputs.end(), {flag, without_checks(*update->next)});
    inputs.push_back(std::move(update->previous));
  }
  try {
    Arrays results = run_op(engine, call, inputs);
    for (std::size_t i = 0; i < updates.size(); ++i) conclude(*updates[i], std::move(results[i]));
  } catch (...) {
    for (std::size_t i = 0; i < updates.size(); ++i) updates[i]->previous = std::move(inputs[3 * i + 2]);
    throw;
  }
}

}  // namespace

void commit(Engine& engine, std::span<Update> updates) {
  FaultLog& faults = engine.faults();
  std::vector<Update*> open;
  for (Update& update : updates) {
    const Verdict verdict = faults.verdict(update.next->checks);
    if (verdict == Verdict::passed) continue;
    if (!update.previous || update.next->shape().numel() == 0) {
      conclude(update, without_checks(*update.next));
    } else if (verdict == Verdict::failed) {
      conclude(update, false);
    } else {
      open.push_back(&update);
    }
  }
  if (open.empty()) return;
  try {
    select_all(engine, open);
  } catch (const Error&) {
    if (thread_modes.graph != nullptr ||
        !std::ranges::all_of(open, [](Update* u) { return bool(u->previous); }))
      throw;
    // The selection failed, so decide on the host: waiting for the verdict needs no memory.
    for (Update* const update : open) conclude(*update, faults.passes(update->next->checks));
  }
}

bool writes_part(const ops::Op& op) {
  return std::holds_alternative<ops::SliceScatter>(op) || std::holds_alternative<ops::Scatter>(op) ||
         std::holds_alternative<ops::ScatterAdd>(op);
}

OverwritePolicy::OverwritePolicy(Engine& engine, const ops::Call& call, std::span<const ops::Handle> inputs)
    : engine_(engine), op_(call.op), inputs_(inputs) {
  const auto has_passed = [&](const ops::Handle& input) {
    return engine.faults().verdict(static_cast<const Array&>(*input).checks) == Verdict::passed;
  };
  may_fail_ = checks_indices(op_) || !std::ranges::all_of(inputs, has_passed);
}

bool OverwritePolicy::may_overwrite(std::size_t position) const {
  if (!may_fail_) return true;
  auto& value = static_cast<Array&>(*inputs_[position]);
  value.is_last_good =
      position == 0 && writes_part(op_) && engine_.faults().verdict(value.checks) == Verdict::passed;
  return value.is_last_good;
}

ArrayRef guarded_source(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs,
                        CheckRange checks) {
  const ArrayRef& source = inputs.back();
  if (source->shape().numel() == 0) return source;
  const auto gathered = [&](int axis, std::string_view caller) {
    std::array operands{inputs[0], inputs[1]};
    return run_op(engine, {ops::Gather{axis, caller}, {source->spec()}}, operands)[0];
  };
  ops::Call select = selection(source->spec());
  ArrayRef neutral;
  if (const auto* const slice = std::get_if<ops::SliceScatter>(&call.op)) {
    neutral = view_of(*inputs[0], *view_layout(slice->slice, inputs[0]->layout()));
  } else if (const auto* const scatter = std::get_if<ops::Scatter>(&call.op)) {
    neutral = gathered(scatter->axis, scatter->caller);
  } else {
    const auto& add = std::get<ops::ScatterAdd>(call.op);
    checks = engine.faults().merge(checks, gathered(add.axis, add.caller)->checks);
    std::get<ops::Map>(select.op).scalars[2] = 0;
  }
  if (neutral) checks = engine.faults().merge(checks, neutral->checks);
  if (engine.faults().verdict(checks) == Verdict::passed) return source;

  Arrays operands{verdict_flag(engine, checks), source};
  if (neutral) operands.push_back(std::move(neutral));
  return run_op(engine, select, operands)[0];
}

Arrays screen(Engine& engine, std::span<const ArrayRef> arrays) {
  Trace* const trace = thread_modes.trace;
  std::vector<std::size_t> slots;
  CheckRange checks;
  Arrays results;
  for (const ArrayRef& array : arrays) {
    if (trace != nullptr) slots.push_back(trace->slot_of(engine, array));
    checks = engine.faults().merge(checks, array->checks);
    results.push_back(without_checks(*array));
  }
  const ScopedModes modes = untraced();
  results.push_back(verdict_flag(engine, checks));
  if (trace != nullptr) trace->add_screen(engine, std::move(slots), results);
  return results;
}

}  // namespace kiln::detail::runtime
