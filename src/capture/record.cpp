#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "capture/recording.hpp"
#include "core/scoped_value.hpp"
#include "fusion/queue.hpp"
#include "kiln/autodiff/graph.hpp"
#include "ops/encoded.hpp"
#include "ops/scopes.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::capture {
namespace {

using runtime::ArrayRef;

/// The same elements in an array that no trace knows.
ArrayRef unstamped(const AnyTensor& tensor) {
  return runtime::alias_of(runtime::unwrap_array(tensor).array());
}

class Recorder final : public CellObserver, public InputObserver {
 public:
  explicit Recorder(Recording& recording)
      : recording_(recording), trace_(recording.trace), ports_(recording.ports) {}

  Returned record(std::span<AnyTensor> arguments, const Body& body) {
    for (AnyTensor& argument : arguments) argument = as_input(argument, ports_.arguments.emplace_back());
    Returned returned = run(arguments, body);
    // A pending error belongs to the next read, so this call does not throw it.
    if (trace_.is_abandoned()) return returned;

    recording_.shell = returned.shell;
    for (AnyTensor& tensor : returned.tensors) {
      const std::optional<Signature>& signature = recording_.returned.emplace_back(
          tensor.defined() ? std::optional(Signature::of(tensor)) : std::nullopt);
      if (!signature) continue;
      ports_.results.push_back(slot_of(tensor));
      tensor = as_result(*signature, unstamped(tensor));
    }
    finish_cells();
    finish_trace();

    // A replay reproduces only the results and the cells' values, so no other array may outlive the call.
    recording_.has_leaked = trace_.has_live_arrays();
    std::erase_if(recording_.settings, [](const auto& entry) { return entry.first.use_count() == 1; });
    // A temporary view of a quantized weight holds the weight's parts, so it must go before their holders are
    // counted.
    while (std::erase_if(outside_, [](const auto& entry) { return entry.second.unique(); }) > 0) {
    }
    watch_outside();
    return returned;
  }

  void on_input(const AnyTensor& input) override {
    // Ignore the ops that the engine runs inside one op, which are not part of the trace.
    if (runtime::thread_modes.trace == &trace_) note_if_outside(input);
  }

  /// A new cell is a local of the function. If it outlives the call, the next call sees it as state.
  void on_creation(const AnyCell& cell) override {
    new_cells_.insert(cell.identity());
    recording_.has_made_cell = true;
  }

  void on_destruction(const AnyCell& reference) noexcept override {
    recording_.holders.erase(reinterpret_cast<std::uintptr_t>(&reference));
  }

  AnyTensor read(const AnyCell& cell) override {
    if (new_cells_.contains(cell.identity())) return LockedCell(cell).value();
    Seen& entry = seen(cell);
    if (entry.value.defined()) return entry.value;
    const AnyTensor held = LockedCell(cell).value();
    entry.use.signature = Signature::of(held);
    if (held.is_encoded()) return entry.value = held;
    std::size_t slot = 0;
    entry.value = as_input(held, slot);
    entry.use.state = ports_.states.size();
    ports_.states.push_back({slot, std::nullopt, LockedCell(cell).reverts()});
    return entry.value;
  }

  void write(const AnyCell& cell, const AnyTensor& value) override {
    note_if_outside(value);
    if (new_cells_.contains(cell.identity())) return LockedCell(cell).update(value);
    Seen& entry = seen(cell);
    LockedCell locked(cell);
    // The trace's alias must be the only reference to the previous value, so that the update can be in place.
    if (entry.value.defined()) locked.restate(entry.value);
    locked.update(value);
    entry.value = locked.value();
    entry.is_written = true;
  }

  std::int64_t read(const Setting::Shared& setting) override {
    Recording::SettingUse& use = use_of(setting);
    if (!use.before && !use.after) use.before = setting->load() - use.added;
    return use.after ? *use.after : *use.before + use.added;
  }

  bool advance(const Setting::Shared& setting, std::int64_t count, std::int64_t limit) override {
    Recording::SettingUse& use = use_of(setting);
    if (use.before || use.after || setting->load() + count > limit)
      return CellObserver::advance(setting, count, limit);
    *setting += count;
    use.added += count;
    use.most = std::min(use.most, limit - use.added);
    return true;
  }

  void write(const Setting::Shared& setting, std::int64_t value) override {
    setting->store(value);
    use_of(setting).after = value;
  }

 private:
  struct Seen {
    Recording::CellUse use;
    /// The value that the function last read or set.
    AnyTensor value = {};
    bool is_written = false;
  };

  void note_holder(const void* holder) {
    recording_.holders.insert(reinterpret_cast<std::uintptr_t>(holder));
  }

  Recording::SettingUse& use_of(const Setting::Shared& setting) {
    note_holder(&setting);
    return recording_.settings[setting];
  }

  Seen& seen(const AnyCell& cell) {
    note_holder(&cell);
    return cells_.try_emplace(cell.identity(), Seen{{cell, {}}}).first->second;
  }

  static runtime::Engine& engine_of(const AnyTensor& tensor) {
    return runtime::engine_below("capture", tensor.executor());
  }

  AnyTensor as_input(const AnyTensor& tensor, std::size_t& slot) {
    runtime::Engine& engine = engine_of(tensor);
    ArrayRef stand_in = trace_.add_input(engine, runtime::unwrap_array(tensor).array());
    slot = stand_in->stamp.slot;
    AnyTensor wrapped = runtime::wrap_array(tensor.executor(), std::move(stand_in));
    const auto* const original = dynamic_cast<const autodiff::Variable*>(tensor.stored().get());
    if (original == nullptr) return wrapped;
    static_cast<autodiff::Variable&>(*wrapped.handle()).time = original->time;
    return original->edge.node ? autodiff::Graph::succeed(tensor, wrapped) : wrapped;
  }

  void note_if_outside(const AnyTensor& tensor) {
    const runtime::Array* const array = tensor.is_encoded() ? nullptr : runtime::computed_array(tensor);
    if (tensor.is_encoded() || (array != nullptr && !trace_.has_made(*array)))
      outside_.try_emplace(tensor.stored().get(), tensor.stored());
  }

  std::size_t slot_of(const AnyTensor& tensor) {
    note_if_outside(tensor);
    runtime::Engine& engine = engine_of(tensor);
    return trace_.slot_of(engine, runtime::unwrap_array(tensor).share());
  }

  Returned run(std::span<AnyTensor> arguments, const Body& body) {
    // No queue may keep an op that points to the trace, also if the body throws.
    struct Flusher {
      ~Flusher() { fusion::flush_thread(); }
    };
    const Flusher flusher;
    const runtime::ScopedModes modes({.persistent = runtime::thread_modes.persistent, .trace = &trace_});
    const ScopedValue<CellObserver*> observing(cell_observer, this);
    const ScopedValue<InputObserver*> listening(input_observer, this);
    return body(arguments);
  }

  void finish_cells() {
    for (auto& [identity, entry] : cells_) {
      Recording::CellUse& use = entry.use;
      if (entry.is_written) finish_write(entry);
      use.rebindings = LockedCell(use.cell).rebindings();
      (use.state || use.result ? recording_.cells : recording_.constants).push_back(use);
    }
    cells_.clear();
    recording_.module_parts = living_module_parts;
  }

  void finish_write(Seen& entry) {
    Recording::CellUse& use = entry.use;
    const Signature written = Signature::of(entry.value);
    const std::size_t slot = slot_of(entry.value);
    if (use.state && written == use.signature) {
      ports_.states[*use.state].output = slot;
    } else {
      use.result = ports_.results.size();
      use.result_executor = written.executor;
      ports_.results.push_back(slot);
    }
    const AnyTensor value = runtime::wrap_array(*written.executor, unstamped(entry.value));
    LockedCell locked(use.cell);
    if (locked.value().stored() == entry.value.stored()) locked.restate(value);
  }

  /// An encoded value that only its cell holds needs no watch, since the cell is checked. Nor do its parts.
  void watch_outside() {
    std::unordered_set<const void*> in_cells;
    for (const Recording::CellUse& use : recording_.constants) {
      const LockedCell locked(use.cell);
      if (!locked.value().is_encoded() || Signature::of(locked.value()) != use.signature) continue;
      in_cells.insert(locked.value().stored().get());
      for (const AnyTensor& part : Encoded::of(locked.value()).parts()) in_cells.insert(part.stored().get());
    }
    for (auto& [address, tensor] : outside_) {
      const TensorWatch watch(std::move(tensor));
      if (watch.holders() > 1 || !in_cells.contains(address)) recording_.watches.push_back(watch);
    }
  }

  void finish_trace() {
    std::vector<std::size_t> outputs = ports_.results;
    std::vector<runtime::Trace::Update> updates;
    for (const auto& [input, output, is_guarded] : ports_.states) {
      if (!output) continue;
      outputs.push_back(*output);
      updates.push_back({input, *output, is_guarded});
    }
    trace_.finish(outputs, updates);
  }

  Recording& recording_;
  runtime::Trace& trace_;
  runtime::TracePorts& ports_;
  /// Ordered by address, which is the lock order of every replay.
  std::map<const void*, Seen> cells_;
  std::unordered_set<const void*> new_cells_;
  /// The tensors that the function used and that no op of its own computed.
  std::unordered_map<const void*, ops::Handle> outside_;
};

}  // namespace

Returned record(Recording& recording, std::span<AnyTensor> arguments, const Body& body) {
  return Recorder(recording).record(arguments, body);
}

}  // namespace kiln::detail::capture
