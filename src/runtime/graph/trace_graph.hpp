#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/driver.hpp"
#include "runtime/graph/graph_build.hpp"
#include "runtime/graph/trace.hpp"

namespace kiln::detail::runtime {

/// The slots of a trace that hold its arguments, states and results.
struct TracePorts {
  /// An input that lasts from call to call, and the slot of its next value if the trace changes it.
  struct State {
    std::size_t input;
    std::optional<std::size_t> output;
    /// Whether the state keeps its value if computing the next one fails.
    bool is_guarded = true;

    friend bool operator==(const State&, const State&) = default;
  };

  std::vector<std::size_t> arguments;
  std::vector<State> states;
  std::vector<std::size_t> results;

  /// After a run, returns each state's committed next value, or null if it has none. This may overwrite the
  /// states' current values in `slots`, so the results must be copied out first.
  std::vector<ArrayRef> commit_states(Engine& engine, std::vector<ArrayRef>& slots) const;

  friend bool operator==(const TracePorts&, const TracePorts&) = default;
};

/// A trace as a command graph, which its effects cut into parts.
///
/// A graph's addresses are fixed, so each input has a static buffer, its `StaticBuffer`. Every launch copies
/// arguments in and results out. States are updated in their homes, as long as no snapshot of them exists.
class TraceGraph {
 public:
  /// A state's present value. It is `exclusive` if only the state's owner can reach this object.
  struct StateValue {
    /// Null if the graph only reads the state, and the last launch had the same value.
    const Array* array = nullptr;
    bool exclusive = false;
    /// Whether the value is known to be the one that the last launch left.
    bool is_home = false;
  };

  struct Outcome {
    std::vector<ArrayRef> results;
    /// For each state its next value, or null if it stays the same object.
    std::vector<ArrayRef> states;
  };

  /// Records the graph without running it. The homes take the layouts of `arguments` and `states`.
  TraceGraph(const Trace& trace, const TracePorts& ports, std::span<const ArrayRef> arguments,
             std::span<const StateValue> states);

  /// False if a launch would write over memory that someone can still see.
  bool can_launch(std::span<const StateValue> states) const;

  /// The states must not depend on a check that is open or has failed.
  Outcome launch(std::span<const ArrayRef> arguments, std::span<const StateValue> states);

 private:
  /// A static buffer. It keeps the address valid without counting as a reader of the contents.
  class StaticBuffer {
   public:
    explicit StaticBuffer(const Array& array);
    StaticBuffer(StaticBuffer&&) noexcept = default;
    StaticBuffer& operator=(StaticBuffer&&) = delete;
    ~StaticBuffer();

    /// `share` returns an owning array; `borrow` a non-owning one, which ops treat as free to overwrite.
    ArrayRef share() const { return ArrayRef::make(buffer_, layout_, dtype_); }
    ArrayRef borrow() const {
      return ArrayRef::make(Ref<Allocation>::make(buffer_->address()), layout_, dtype_);
    }

    bool holds(const Array& array) const { return overlaps(array) && array.layout().same_as(layout_); }
    /// Ignores read-only buffers, since the application may have wrapped this same memory with `from_blob`.
    bool overlaps(const Array& array) const {
      return array.buffer()->is_writable() && array.buffer()->address() == buffer_->address();
    }
    int viewers() const { return viewers_of(buffer_); }

   private:
    Ref<Allocation> buffer_;
    Layout layout_;
    DType dtype_;
  };

  static int viewers_of(const Ref<Allocation>& buffer) { return buffer.use_count() - buffer->pins; }

  bool is_home(std::size_t state, const StateValue& value) const {
    return value.array == nullptr || value.is_home || state_homes_[state].holds(*value.array);
  }
  StaticBuffer new_home(const Array& like) const;
  void record_parts(const Trace& trace, std::span<const ArrayRef> arguments);
  void record_returns(std::vector<ArrayRef>& slots);
  void set_entry(CheckRange checks);
  ArrayRef outside_updated_homes(const ArrayRef& array) const;

  Engine& engine_;
  const TracePorts& ports_;
  GraphBuild build_;
  /// These borrow memory of the build.
  std::vector<ArrayRef> argument_homes_;
  std::vector<StaticBuffer> state_homes_;
  std::vector<ArrayRef> results_;
  /// The checks that the trace's constants depend on.
  CheckRange constant_checks_;
  /// Whether the device's flag for the entry check is known to be true.
  bool is_entry_clear_ = true;
  std::int64_t launches_ = 0;
  /// One graph before each effect and one after the last. Null between two consecutive effects.
  std::vector<std::unique_ptr<CommandGraph>> parts_;
};

}  // namespace kiln::detail::runtime
