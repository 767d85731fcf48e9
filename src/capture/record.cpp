#include <map>
#include <utility>

#include "capture/recording.hpp"
#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "fusion/stream.hpp"
#include "kiln/autodiff/graph.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::capture {
namespace {

using runtime::ArrayRef;

class Recorder final : public CellObserver {
 public:
  explicit Recorder(Recording& recording)
      : recording_(recording), trace_(recording.trace), ports_(recording.ports) {}

  Returned record(std::span<AnyTensor> arguments, const Body& body) {
    for (AnyTensor& argument : arguments) argument = as_input(argument, ports_.arguments.emplace_back());
    Returned returned = run(arguments, body);
    // An error that is waiting for the next read is not this call's to throw.
    if (trace_.is_abandoned()) return returned;

    recording_.shell = returned.shell;
    for (AnyTensor& tensor : returned.tensors) {
      const std::optional<Signature>& signature = recording_.returned.emplace_back(
          tensor.defined() ? std::optional(Signature::of(tensor)) : std::nullopt);
      if (!signature) continue;
      ports_.results.push_back(slot_of(tensor));
      tensor = as_result(*signature, runtime::unwrap_array(tensor).share());
    }
    for (auto& [identity, seen] : cells_) finish(seen);
    finish_trace();
    return returned;
  }

  void on_creation(const AnyCell& cell) override { seen(cell).is_new = true; }

  AnyTensor read(const AnyCell& cell) override {
    Seen& entry = seen(cell);
    if (entry.value.defined()) return entry.value;
    const AnyTensor held = LockedCell(cell).value();
    if (held.is_quantized()) {
      recording_.constants.emplace_back(cell, Signature::of(held));
      return entry.value = held;
    }
    std::size_t slot = 0;
    entry.value = as_input(held, slot);
    entry.use.signature = Signature::of(held);
    entry.use.state = ports_.states.size();
    ports_.states.push_back({slot, std::nullopt});
    return entry.value;
  }

  void write(const AnyCell& cell, const AnyTensor& value) override {
    LockedCell locked(cell);
    locked.set(value);
    Seen& entry = seen(cell);
    entry.value = locked.value();
    entry.is_written = true;
  }

  std::int64_t read(const Setting::Shared& setting) override {
    auto& [before, after] = recording_.settings[setting];
    if (!before && !after) before = setting->load();
    return after ? *after : *before;
  }

  void write(const Setting::Shared& setting, std::int64_t value) override {
    setting->store(value);
    recording_.settings[setting].after = value;
  }

 private:
  struct Seen {
    Recording::CellUse use;
    /// As the function last read or set it.
    AnyTensor value = {};
    bool is_new = false;
    bool is_written = false;
  };

  Seen& seen(const AnyCell& cell) {
    return cells_.try_emplace(cell.identity(), Seen{{cell, {}}}).first->second;
  }

  static runtime::Engine& engine_of(const AnyTensor& tensor) {
    return runtime::engine_below("capture", tensor.executor());
  }

  AnyTensor as_input(const AnyTensor& tensor, std::size_t& slot) {
    runtime::Engine& engine = engine_of(tensor);
    ArrayRef stand_in = trace_.add_input(engine, runtime::unwrap_array(tensor).array());
    slot = stand_in->stamp.slot;
    const AnyTensor wrapped = runtime::wrap_array(tensor.executor(), std::move(stand_in));
    return Signature::of(tensor).is_tracked ? autodiff::Graph::succeed(tensor, wrapped) : wrapped;
  }

  std::size_t slot_of(const AnyTensor& tensor) {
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
    return body(arguments);
  }

  void finish(Seen& entry) {
    Recording::CellUse& use = entry.use;
    if (entry.is_new && use.state && use.cell.is_last_reference()) {
      fail(
          "capture: the function makes a cell or a module that ends with the call, and a replay could not "
          "make it "
          "again; make it outside the function");
    }
    if (entry.is_written) {
      const Signature written = Signature::of(entry.value);
      if (use.state && written == use.signature) {
        ports_.states[*use.state].output = slot_of(entry.value);
      } else {
        use.result = ports_.results.size();
        use.result_executor = written.executor;
        ports_.results.push_back(slot_of(entry.value));
      }
    }
    if (use.state || use.result) recording_.cells.push_back(use);
  }

  void finish_trace() {
    std::vector<std::size_t> outputs = ports_.results;
    std::vector<runtime::Trace::Update> updates;
    for (const auto& [input, output] : ports_.states) {
      if (!output) continue;
      outputs.push_back(*output);
      updates.push_back({input, *output});
    }
    trace_.finish(outputs, updates);
  }

  Recording& recording_;
  runtime::Trace& trace_;
  runtime::TracePorts& ports_;
  /// By address, which is the order that all replays lock cells in.
  std::map<const void*, Seen> cells_;
};

}  // namespace

Returned record(Recording& recording, std::span<AnyTensor> arguments, const Body& body) {
  return Recorder(recording).record(arguments, body);
}

}  // namespace kiln::detail::capture
