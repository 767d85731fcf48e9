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
  /// Whether to lock the cells that the graph only reads, and whose values it has already.
  enum class Settled : std::uint8_t { skip, lock };

  Replay(Recording& recording, Settled settled)
      : recording_(recording),
        ports_(recording.ports),
        states_(ports_.states.size()),
        values_(states_.size()) {
    locks_.reserve(recording.cells.size());
    for (Recording::CellUse& use : recording.cells) {
      if (settled == Settled::skip && is_only_read(use) &&
          LockedCell::version_of(use.cell) == use.launched_version) {
        locks_.emplace_back();
        continue;
      }
      LockedCell& locked = *locks_.emplace_back(use.cell);
      if (use.state) states_[*use.state] = {&use, &locked};
    }
  }

  /// Also looks up the states' values.
  bool fits() {
    for (std::size_t i = 0; i < states_.size(); ++i) {
      const auto [use, cell] = states_[i];
      if (cell == nullptr) continue;
      const bool is_home = cell->version() == use->launched_version && !cell->initializer();
      if (cell->is_interrupted() || (!is_home && !use->fits(*cell, runtime::has_succeeded))) return false;
      const runtime::Unwrapped value = runtime::unwrap_array(cell->value());
      if (is_home && !recording_.trace.engine()->faults().passes(value.array().checks)) return false;
      values_[i] = {&value.array(), value.exclusive, is_home};
    }
    return true;
  }

  /// Needs the recording's graph, and returns nothing if that cannot be launched.
  std::optional<Returned> relaunch(std::span<const ArrayRef> arguments) {
    if (!recording_.graph->can_launch(values_)) return std::nullopt;
    recording_.blocked_calls = 0;
    return deliver(launch_graph(arguments));
  }

  /// Needs all cells locked.
  Returned run(std::vector<ArrayRef> arguments) {
    return deliver(prepare_graph(arguments) ? launch_graph(arguments) : run_steps(std::move(arguments)));
  }

 private:
  /// Both are null for a cell that is skipped.
  struct State {
    Recording::CellUse* use = nullptr;
    LockedCell* cell = nullptr;

    void set(ArrayRef array) const {
      cell->set(runtime::wrap_array(*use->signature.executor, std::move(array)));
    }
  };

  bool is_only_read(const Recording::CellUse& use) const {
    return !use.result && !ports_.states[*use.state].output;
  }

  /// Returns whether a graph can be launched. A short-lived snapshot of a state costs one call without the
  /// graph. A lasting snapshot keeps its memory, and the graph is rebuilt at new addresses.
  bool prepare_graph(std::span<const ArrayRef> arguments) {
    runtime::Engine* const engine = recording_.trace.engine();
    if (engine == nullptr || !engine->traits().records_graphs || !recording_.has_memory_for_graph ||
        !recording_.trace.allows_graph() || engine->profiler().is_on())
      return false;
    std::unique_ptr<TraceGraph>& graph = recording_.graph;
    if (graph && !graph->can_launch(values_)) {
      if (recording_.blocked_calls++ == 0) return false;
      graph.reset();
      for (const State& state : states_) state.use->launched_version = 0;
      for (TraceGraph::StateValue& value : values_) value.is_home = false;
    }
    recording_.blocked_calls = 0;
    try {
      if (!graph) graph = std::make_unique<TraceGraph>(recording_.trace, ports_, arguments, values_);
    } catch (const OutOfMemory&) {
      recording_.has_memory_for_graph = false;
    }
    return graph != nullptr;
  }

  std::vector<ArrayRef> launch_graph(std::span<const ArrayRef> arguments) {
    TraceGraph::Outcome outcome = recording_.graph->launch(arguments, values_);
    for (std::size_t i = 0; i < states_.size(); ++i) {
      if (states_[i].cell == nullptr) continue;
      if (outcome.states[i]) states_[i].set(std::move(outcome.states[i]));
      states_[i].use->launched_version = states_[i].cell->version();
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
      if (is_only_read(recording_.cells[i])) locks_[i].reset();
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
  std::vector<TraceGraph::StateValue> values_;
};

std::optional<Returned> run_trace(Recording& recording, std::span<const AnyTensor> tensors) {
  const auto arguments = [&] {
    std::vector<ArrayRef> arrays;
    arrays.reserve(tensors.size());
    for (const AnyTensor& tensor : tensors) arrays.push_back(runtime::unwrap_array(tensor).share());
    return arrays;
  };
  // The device waits while the host checks the cells, and in inference nearly all of them are settled.
  if (recording.graph && !recording.trace.engine()->profiler().is_on()) {
    Replay replay(recording, Replay::Settled::skip);
    if (!replay.fits()) return std::nullopt;
    if (std::optional<Returned> returned = replay.relaunch(arguments())) return returned;
  }
  Replay replay(recording, Replay::Settled::lock);
  return replay.fits() ? std::optional(replay.run(arguments())) : std::nullopt;
}

}  // namespace

std::optional<Returned> replay(Recording& recording, std::span<const AnyTensor> arguments) {
  std::optional<Returned> returned = run_trace(recording, arguments);
  if (!returned) return std::nullopt;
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
