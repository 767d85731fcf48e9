#include "runtime/graph/trace_graph.hpp"

#include "runtime/engine.hpp"
#include "runtime/faults/commit.hpp"
#include "runtime/faults/verdict_flag.hpp"
#include "runtime/modes.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::runtime {
namespace {

ArrayRef number(Engine& engine, Scalar value) {
  const TensorSpec spec{{}, value.dtype()};
  return run_op(engine, {ops::Full{spec, value}, {spec}}, {})[0];
}

/// `array` as an input of a graph that is being built, which knows of no checks but its own.
ArrayRef entering(const Array& array, bool may_have_failed) {
  ArrayRef alias = view_of(array, array.layout());
  if (may_have_failed) alias->checks = {GraphBuild::entry_check, GraphBuild::entry_check};
  return alias;
}

}  // namespace

std::vector<ArrayRef> TracePorts::commit_states(Engine& engine, std::vector<ArrayRef>& slots) const {
  std::vector<ArrayRef> values;
  values.reserve(states.size());
  for (const State& state : states) values.push_back(state.output ? slots[*state.output] : ArrayRef());
  const auto is_committed = [&](std::size_t i) { return values[i] && states[i].is_guarded; };
  std::vector<Update> updates;
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (is_committed(i)) updates.push_back({std::move(slots[states[i].input]), values[i]});
  }
  commit(engine, updates);
  auto update = updates.begin();
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (is_committed(i)) values[i] = std::move(update++->next);
  }
  return values;
}

TraceGraph::StaticBuffer::StaticBuffer(const Array& array)
    : buffer_(array.buffer()), layout_(array.layout()), dtype_(array.dtype()) {
  ++buffer_->pins;
}

TraceGraph::StaticBuffer::~StaticBuffer() {
  if (buffer_) --buffer_->pins;
}

TraceGraph::TraceGraph(const Trace& trace, const TracePorts& ports, std::span<const ArrayRef> arguments,
                       std::span<const StateValue> states)
    : engine_(*trace.engine()), ports_(ports), build_(engine_.pool()) {
  for (const StateValue& state : states) {
    const Array* const array = state.array;
    const bool can_stay = state.exclusive && array->buffer()->is_writable() &&
                          viewers_of(array->buffer()) == 1 && array->layout().offset == 0 &&
                          array->layout().is_dense(order_like(*array));
    state_homes_.push_back(can_stay ? StaticBuffer(*array) : new_home(*array));
  }
  for (const ArrayRef& constant : trace.initial_slots()) {
    if (constant) constant_checks_ = engine_.faults().merge(constant_checks_, constant->checks);
  }
  build_.entry_passed = number(engine_, true);
  build_.launch_number = number(engine_, 0);

  const std::int64_t before = Launcher::launches_of_thread();
  record_parts(trace, arguments);
  launches_ = Launcher::launches_of_thread() - before;
  engine_.launcher().count_launches(-launches_);
}

TraceGraph::StaticBuffer TraceGraph::new_home(const Array& like) const {
  return StaticBuffer(*engine_.allocate(like.spec(), order_like(like)));
}

void TraceGraph::record_parts(const Trace& trace, std::span<const ArrayRef> arguments) {
  const ScopedModes modes({.graph = &build_});
  std::vector<ArrayRef> slots = trace.initial_slots();
  for (ArrayRef& constant : slots) {
    // The trace's own reference to the buffer keeps the constant from being written over.
    if (constant)
      constant = entering(*constant, engine_.faults().verdict(constant->checks) != Verdict::passed);
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    // Each launch copies an argument in anew, so after its last use the memory serves the temporaries.
    const ArrayRef home = engine_.allocate(arguments[i]->spec(), order_like(*arguments[i]));
    argument_homes_.push_back(
        ArrayRef::make(Ref<Allocation>::make(home->data()), home->layout(), home->dtype()));
    slots[ports_.arguments[i]] = entering(*home, true);
  }
  for (std::size_t i = 0; i < state_homes_.size(); ++i) {
    slots[ports_.states[i].input] =
        ports_.states[i].output ? state_homes_[i].borrow() : state_homes_[i].share();
  }
  std::size_t first = 0;
  for (std::size_t effect = trace.next_effect(0); effect < trace.steps(); effect = trace.next_effect(first)) {
    parts_.push_back(first < effect ? engine_.driver().record([&] { trace.run(slots, first, effect); })
                                    : nullptr);
    first = effect + 1;
    trace.run(slots, effect, first);
  }
  parts_.push_back(engine_.driver().record([&] {
    trace.run(slots, first, trace.steps());
    record_returns(slots);
  }));
}

// An update usually lands in its state's home. Any other is copied there, but only after every value that
// lives in an updated home has been copied out.
void TraceGraph::record_returns(std::vector<ArrayRef>& slots) {
  for (const std::size_t slot : ports_.results) results_.push_back(outside_updated_homes(slots[slot]));
  const std::vector<ArrayRef> values = ports_.commit_states(engine_, slots);
  std::vector<std::pair<ArrayRef, ArrayRef>> returns;
  for (std::size_t i = 0; i < state_homes_.size(); ++i) {
    if (values[i] && !state_homes_[i].holds(*values[i]))
      returns.emplace_back(outside_updated_homes(values[i]), state_homes_[i].borrow());
  }
  for (const auto& [value, home] : returns) engine_.copy(*value, *home);
}

void TraceGraph::set_entry(CheckRange checks) {
  const bool has_passed = engine_.faults().verdict(checks) == Verdict::passed;
  if (has_passed && is_entry_clear_) return;
  is_entry_clear_ = false;
  verdict_flag(engine_, checks, build_.entry_passed);
  is_entry_clear_ = has_passed;
}

ArrayRef TraceGraph::outside_updated_homes(const ArrayRef& array) const {
  for (std::size_t i = 0; i < state_homes_.size(); ++i) {
    if (!state_homes_[i].overlaps(*array)) continue;
    // An array in a home that is never updated may stay, but must not count as a snapshot of the state.
    return ports_.states[i].output ? engine_.clone(*array)
                                   : view_of(*state_homes_[i].borrow(), array->layout());
  }
  return array;
}

bool TraceGraph::can_launch(std::span<const StateValue> states) const {
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (states[i].array == nullptr) continue;
    const StaticBuffer& home = state_homes_[i];
    if (!is_home(i, states[i])) {
      if (home.viewers() > 0) return false;
    } else if (ports_.states[i].output && !(states[i].exclusive && home.viewers() == 1)) {
      return false;
    }
  }
  return true;
}

TraceGraph::Outcome TraceGraph::launch(std::span<const ArrayRef> arguments,
                                       std::span<const StateValue> states) {
  // Allocate first, so that running out of memory changes no state.
  Outcome outcome;
  for (const ArrayRef& result : results_)
    outcome.results.push_back(engine_.allocate(result->spec(), order_like(*result)));

  FaultLog& faults = engine_.faults();
  CheckRange checks = faults.merge({}, constant_checks_);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    engine_.copy(*arguments[i], *argument_homes_[i]);
    checks = faults.merge(checks, arguments[i]->checks);
  }
  set_entry(checks);
  outcome.states.resize(states.size());
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (is_home(i, states[i])) continue;
    outcome.states[i] = state_homes_[i].share();
    engine_.copy(*states[i].array, *outcome.states[i]);
  }

  for (std::size_t i = 0, check = 0; i < parts_.size(); ++i) {
    if (parts_[i]) parts_[i]->launch();
    const bool is_last = i == build_.effects.size();
    for (; check < (is_last ? build_.checks.size() : build_.effects[i].checks); ++check)
      checks = faults.merge(checks, faults.add(build_.checks[check].slot, build_.checks[check].check));
    if (!is_last) build_.effects[i].run();
  }
  engine_.count_graph_launch(launches_);

  for (std::size_t i = 0; i < states.size(); ++i) {
    if (!ports_.states[i].output) continue;
    outcome.states[i] = state_homes_[i].share();
    if (!ports_.states[i].is_guarded) outcome.states[i]->checks = checks;
  }
  for (std::size_t i = 0; i < results_.size(); ++i) {
    engine_.copy(*results_[i], *outcome.results[i]);
    outcome.results[i]->checks = checks;
  }
  return outcome;
}

}  // namespace kiln::detail::runtime
