#include <utility>

#include "capture/recording.hpp"
#include "kiln/core/error.hpp"
#include "runtime/faults/commit.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::capture {
namespace {

using runtime::ArrayRef;
using runtime::TraceGraph;

/// One replay of a recording. It holds the cells' locks while it overwrites their values, so another thread's
/// snapshot is taken either before the replay, which then sees it, or after.
class Replay {
 public:
  explicit Replay(Recording& recording)
      : recording_(recording), ports_(recording.ports), states_(ports_.states.size()) {
    locks_.reserve(recording.cells.size());
    for (const Recording::CellUse& use : recording.cells) {
      LockedCell& locked = *locks_.emplace_back(use.cell);
      if (use.state) states_[*use.state] = {&use, &locked};
    }
  }

  bool fits() const {
    for (const auto& [use, cell] : states_) {
      if (cell->is_interrupted() || !use->fits(*cell, runtime::has_succeeded)) return false;
    }
    return true;
  }

  Returned run(std::span<const AnyTensor> tensors) {
    std::vector<ArrayRef> arguments;
    arguments.reserve(tensors.size());
    for (const AnyTensor& tensor : tensors) arguments.push_back(runtime::unwrap_array(tensor).share());
    std::vector<TraceGraph::StateValue> values;
    values.reserve(states_.size());
    for (const State& state : states_) {
      const runtime::Unwrapped value = runtime::unwrap_array(state.cell->value());
      values.push_back({&value.array(), value.exclusive});
    }
    return deliver(prepare_graph(arguments, values) ? launch_graph(arguments, values)
                                                    : run_steps(std::move(arguments)));
  }

 private:
  struct State {
    const Recording::CellUse* use;
    LockedCell* cell;

    void set(ArrayRef array) const {
      cell->set(runtime::wrap_array(*use->signature.executor, std::move(array)));
    }
  };

  /// Returns whether a graph can be launched. A short-lived snapshot of a state costs one call without the
  /// graph. A lasting snapshot keeps its memory, and the graph is rebuilt at new addresses.
  bool prepare_graph(std::span<const ArrayRef> arguments, std::span<const TraceGraph::StateValue> values) {
    runtime::Engine* const engine = recording_.trace.engine();
    if (engine == nullptr || !engine->traits().records_graphs || !recording_.has_memory_for_graph ||
        !recording_.trace.allows_graph() || engine->profiler().is_on())
      return false;
    std::unique_ptr<TraceGraph>& graph = recording_.graph;
    if (graph && !graph->can_launch(values)) {
      if (recording_.blocked_calls++ == 0) return false;
      graph.reset();
    }
    recording_.blocked_calls = 0;
    try {
      if (!graph) graph = std::make_unique<TraceGraph>(recording_.trace, ports_, arguments, values);
    } catch (const OutOfMemory&) {
      recording_.has_memory_for_graph = false;
    }
    return graph != nullptr;
  }

  std::vector<ArrayRef> launch_graph(std::span<const ArrayRef> arguments,
                                     std::span<const TraceGraph::StateValue> values) {
    TraceGraph::Outcome outcome = recording_.graph->launch(arguments, values);
    for (std::size_t i = 0; i < states_.size(); ++i) {
      if (outcome.states[i]) states_[i].set(std::move(outcome.states[i]));
    }
    return std::move(outcome.results);
  }

  std::vector<ArrayRef> run_steps(std::vector<ArrayRef> arguments) {
    std::vector<ArrayRef> slots = recording_.trace.initial_slots();
    for (std::size_t i = 0; i < arguments.size(); ++i) slots[ports_.arguments[i]] = std::move(arguments[i]);
    for (std::size_t i = 0; i < states_.size(); ++i) {
      const ArrayRef& value = slots[ports_.states[i].input] =
          runtime::unwrap_array(states_[i].cell->value()).share();
      // The cell drops its value during the run, so that the update can be in place.
      if (ports_.states[i].output)
        states_[i].set(
            ArrayRef::make(Ref<runtime::Allocation>::make(nullptr), Layout::dense(0), value->dtype()));
    }
    unlock_unchanged_cells();

    try {
      recording_.trace.run(slots);
    } catch (...) {
      restore_states(slots);
      throw;
    }
    std::vector<ArrayRef> results;
    results.reserve(ports_.results.size());
    for (const std::size_t slot : ports_.results) results.push_back(slots[slot]);
    store_states(slots);
    return results;
  }

  /// Lets threads that share a model for inference run side by side.
  void unlock_unchanged_cells() {
    for (std::size_t i = 0; i < locks_.size(); ++i) {
      const Recording::CellUse& use = recording_.cells[i];
      if (!use.result && !ports_.states[*use.state].output) locks_[i].reset();
    }
  }

  void store_states(std::vector<ArrayRef>& slots) const {
    if (states_.empty()) return;
    const std::vector<ArrayRef> values = ports_.commit_states(*recording_.trace.engine(), slots);
    for (std::size_t i = 0; i < states_.size(); ++i) {
      if (values[i]) states_[i].set(values[i]);
    }
  }

  /// After an error each state gets its old value back, unless its update has already overwritten it.
  void restore_states(const std::vector<ArrayRef>& slots) const {
    for (std::size_t i = 0; i < states_.size(); ++i) {
      const auto& [input, output, is_guarded] = ports_.states[i];
      if (!output) continue;
      runtime::Update update{{}, slots[input] ? slots[input] : slots[*output]};
      // Both values are missing only if the device failed between two launches of one update.
      if (!update.next) continue;
      if (is_guarded) runtime::commit(*recording_.trace.engine(), {&update, 1});
      states_[i].set(std::move(update.next));
      if (!is_guarded) states_[i].cell->interrupt();
    }
  }

  Returned deliver(std::vector<ArrayRef> results) {
    for (std::size_t i = 0; i < locks_.size(); ++i) {
      const Recording::CellUse& use = recording_.cells[i];
      if (use.result)
        locks_[i]->update(runtime::wrap_array(*use.result_executor, std::move(results[*use.result])));
    }
    Returned returned{{}, recording_.shell};
    std::size_t next = 0;
    for (const std::optional<Signature>& signature : recording_.returned) {
      returned.tensors.push_back(signature ? as_result(*signature, std::move(results[next++])) : AnyTensor());
    }
    return returned;
  }

  Recording& recording_;
  const runtime::TracePorts& ports_;
  std::vector<std::optional<LockedCell>> locks_;
  std::vector<State> states_;
};

}  // namespace

std::optional<Returned> replay(Recording& recording, std::span<const AnyTensor> arguments) {
  Replay replay(recording);
  if (!replay.fits()) return std::nullopt;
  Returned returned = replay.run(arguments);
  for (const auto& [setting, use] : recording.settings) {
    if (use.after) {
      setting->store(*use.after);
    } else if (use.added != 0) {
      *setting += use.added;
    }
  }
  return returned;
}

}  // namespace kiln::detail::capture
