#include "runtime/graph/trace.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "kiln/core/host_data.hpp"
#include "kiln/ops/definition.hpp"
#include "ops/shape_rules.hpp"
#include "runtime/engine.hpp"
#include "runtime/faults/commit.hpp"
#include "runtime/graph/branches.hpp"
#include "runtime/graph/graph_build.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::runtime {
namespace {

std::vector<std::byte> bytes_of(Engine& engine, const ArrayRef& array) {
  std::vector<std::byte> bytes = host_vector<std::byte>(array->spec().bytes());
  // Bypasses `Engine::download`, which would throw faults that belong to the application's next read.
  if (!bytes.empty())
    engine.driver().download(engine.densify(array, row_major(array->shape().rank()), array->dtype())->data(),
                             bytes);
  return bytes;
}

}  // namespace

void Trace::require_engine(Engine& engine) {
  if (engine_ != nullptr && engine_ != &engine) {
    fail("capture: the function must keep to one device, but it uses {} and {}", engine_->name(),
         engine.name());
  }
  engine_ = &engine;
}

void Trace::stamp(Array& array) {
  array.stamp = {token_, slots_.size()};
  slots_.emplace_back();
}

ArrayRef Trace::add_input(Engine& engine, const Array& array) {
  require_engine(engine);
  ArrayRef stand_in = alias_of(array);
  stamp(*stand_in);
  return stand_in;
}

std::size_t Trace::slot_of(Engine& engine, const ArrayRef& array) {
  require_engine(engine);
  if (has_made(*array)) return array->stamp.slot;
  slots_.push_back(array);
  return slots_.size() - 1;
}

void Trace::add_step(Engine& engine, const ops::Call& call, std::vector<std::size_t> inputs,
                     Arrays& results) {
  require_engine(engine);
  steps_.push_back({call, std::move(inputs), slots_.size()});
  for (ArrayRef& result : results) {
    if (!result.unique()) result = alias_of(*result);
    stamp(*result);
    if (engine.faults().has_failed(result->checks)) abandon();
  }
}

Trace::Step& Trace::add_other_step(Step::Kind kind, Engine& engine, std::vector<std::size_t> inputs,
                                   Arrays& results) {
  ops::Call call;
  for (const ArrayRef& result : results) call.results.push_back(result->spec());
  add_step(engine, call, std::move(inputs), results);
  steps_.back().kind = kind;
  return steps_.back();
}

void Trace::add_effect(Engine& engine, const Effect& effect, std::vector<std::size_t> inputs,
                       Arrays& results) {
  add_other_step(Step::Kind::effect, engine, std::move(inputs), results).effect = effect;
}

void Trace::add_screen(Engine& engine, std::vector<std::size_t> inputs, Arrays& results) {
  add_other_step(Step::Kind::screen, engine, std::move(inputs), results);
}

void Trace::finish(std::span<const std::size_t> outputs, std::span<const Update> updates) {
  std::vector<bool> is_needed(slots_.size());
  for (const std::size_t output : outputs) is_needed[output] = true;
  std::vector<std::optional<std::size_t>> successor(slots_.size());
  std::vector<bool> is_guarded(slots_.size());
  for (const Update& update : updates) {
    successor[update.input] = update.output;
    is_guarded[update.input] = update.is_guarded;
  }

  std::deque<Step> kept;
  while (!steps_.empty()) {
    Step step = std::move(steps_.back());
    steps_.pop_back();
    const std::size_t end = step.first_result + step.call.results.size();
    for (std::size_t slot = step.first_result; slot < end; ++slot) {
      if (!is_needed[slot]) step.unused_results.push_back(slot);
    }
    if (step.unused_results.size() == step.call.results.size() && !step.effect &&
        !checks_indices(step.call.op))
      continue;

    step.is_last_use.resize(step.inputs.size());
    for (std::size_t i = step.inputs.size(); i-- > 0;) {
      const std::size_t slot = step.inputs[i];
      // An updated input is released only to the launch that replaces it, so that an error loses no state.
      const bool is_replaced = successor[slot] >= step.first_result && successor[slot] < end;
      const bool may_go =
          !successor[slot] || (is_replaced && !(is_guarded[slot] && ops::is_composite(step.call.op)));
      step.is_last_use[i] = !is_needed[slot] && may_go;
      if (step.is_last_use[i] && is_guarded[slot]) step.guarded_inputs.push_back(i);
      is_needed[slot] = true;
    }
    kept.push_front(std::move(step));
  }
  steps_ = std::move(kept);
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (!is_needed[slot]) slots_[slot] = {};
  }
}

bool Trace::repeats(const Trace& other) const {
  const auto is_same_step = [](const Step& a, const Step& b) {
    return a.kind == b.kind && a.call.op == b.call.op && a.inputs == b.inputs &&
           a.first_result == b.first_result && std::ranges::equal(a.call.results, b.call.results);
  };
  const auto is_same_constant = [&](const ArrayRef& a, const ArrayRef& b) {
    if (!a || !b || a->spec() != b->spec()) return a == b;
    if (a->buffer() == b->buffer() && a->layout().same_as(b->layout())) return true;
    return bytes_of(*engine_, a) == bytes_of(*engine_, b);
  };
  return engine_ == other.engine_ && std::ranges::equal(steps_, other.steps_, is_same_step) &&
         std::ranges::equal(slots_, other.slots_, is_same_constant);
}

std::size_t Trace::next_effect(std::size_t first) const {
  while (first < steps_.size() && !steps_[first].effect) ++first;
  return first;
}

void Trace::run(std::vector<ArrayRef>& slots, std::size_t first, std::size_t end) const {
  auto* const driver = thread_modes.graph != nullptr && first < end
                           ? dynamic_cast<BranchingDriver*>(&engine_->driver())
                           : nullptr;
  while (first < end) {
    const std::size_t side = driver != nullptr ? side_of(first, end) : end;
    if (side == end) {
      run(steps_[first++], slots);
      continue;
    }
    const std::size_t join = join_of(side, end);
    // Neither branch may overwrite or reuse what the other reads.
    Arrays held;
    const auto run_holding_inputs = [&] {
      for (const std::size_t slot : steps_[first].inputs) held.push_back(slots[slot]);
      run(steps_[first++], slots);
    };
    const auto main = [&] {
      while (first < side) run_holding_inputs();
    };
    const auto aside = [&] {
      const ScopedValue scope(thread_modes.graph->is_aside, true);
      const Arrays read_by_main = std::exchange(held, {});
      run_holding_inputs();
    };
    const auto more = [&] {
      while (first < join) run(steps_[first++], slots);
    };
    driver->record_branches(main, aside, more);
  }
}

std::size_t Trace::side_of(std::size_t main, std::size_t end) const {
  if (steps_[main].kind != Step::Kind::op || !suits_main_branch(steps_[main].call.op)) return end;
  const auto is_at_hand = [&](std::size_t slot) { return slot < steps_[main].first_result; };
  for (std::size_t next = main + 1; next < end && steps_[next].kind == Step::Kind::op; ++next) {
    const Step& step = steps_[next];
    if (is_view(step.call.op)) continue;
    const bool fits = suits_side_branch(step.call.op) && step.guarded_inputs.empty();
    return fits && std::ranges::all_of(step.inputs, is_at_hand) ? next : end;
  }
  return end;
}

std::size_t Trace::join_of(std::size_t side, std::size_t end) const {
  const auto is_from_side = [&](std::size_t slot) {
    return slot >= steps_[side].first_result &&
           slot < steps_[side].first_result + steps_[side].call.results.size();
  };
  std::size_t next = side + 1;
  for (bool has_launched = false; next < end && !has_launched; ++next) {
    const Step& step = steps_[next];
    if (step.kind != Step::Kind::op || !step.guarded_inputs.empty() || side_of(next, end) != end ||
        std::ranges::any_of(step.inputs, is_from_side))
      break;
    has_launched = !is_view(step.call.op);
  }
  return next;
}

SmallVector<ops::Handle, 8> Trace::take_inputs(const Step& step, std::vector<ArrayRef>& slots) const {
  SmallVector<ops::Handle, 8> inputs;
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    ArrayRef& slot = slots[step.inputs[i]];
    inputs.push_back(step.is_last_use[i] ? std::move(slot) : ArrayRef(slot));
  }
  if (step.guarded_inputs.empty()) return inputs;
  const OverwritePolicy policy(*engine_, step.call, inputs);
  for (const std::size_t i : step.guarded_inputs) {
    if (!inputs[i].unique() || !policy.may_overwrite(i))
      slots[step.inputs[i]] = ArrayRef::downcast(inputs[i]);
  }
  return inputs;
}

void Trace::run(const Step& step, std::vector<ArrayRef>& slots) const {
  // Stop before using a result that is known to have failed, so that the failure cannot reach the state.
  FaultLog& faults = engine_->faults();
  for (const std::size_t slot : step.inputs) {
    if (thread_modes.graph == nullptr && faults.has_failed(slots[slot]->checks))
      faults.throw_failures(slots[slot]->checks);
  }

  SmallVector<ops::Handle, 8> inputs = take_inputs(step, slots);
  try {
    std::size_t slot = step.first_result;
    for (ops::Handle& result : results_of(step, inputs))
      slots[slot++] = ArrayRef::downcast(std::move(result));
  } catch (...) {
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (ArrayRef& slot = slots[step.inputs[i]]; step.is_last_use[i] && !slot)
        slot = ArrayRef::downcast(std::move(inputs[i]));
    }
    throw;
  }
  for (const std::size_t slot : step.unused_results) slots[slot] = {};
}

Handles Trace::results_of(const Step& step, std::span<ops::Handle> inputs) const {
  if (step.kind == Step::Kind::op) return engine_->run(step.call, inputs);
  Arrays arrays;
  for (const ops::Handle& input : inputs) arrays.push_back(ArrayRef::downcast(input));
  if (step.kind == Step::Kind::screen) return erase_all(screen(*engine_, arrays));
  return erase_all(run_effect(*engine_, step.effect, arrays, step.call.results));
}

}  // namespace kiln::detail::runtime
