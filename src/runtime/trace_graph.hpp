#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/driver.hpp"
#include "runtime/graph_build.hpp"
#include "runtime/trace.hpp"

namespace kiln::detail::runtime {

/// Which of a trace's slots are what to its caller.
struct TracePorts {
  /// An input that lasts from call to call, and the slot of its next value if the trace changes it.
  struct State {
    std::size_t input;
    std::optional<std::size_t> output;
    /// Whether it keeps its value if the next one fails.
    bool is_guarded = true;

    friend bool operator==(const State&, const State&) = default;
  };

  std::vector<std::size_t> arguments;
  std::vector<State> states;
  std::vector<std::size_t> results;

  /// After a run: for each state its committed next value, or null if it has none. It takes the memory of
  /// their present values from `slots`, so the results must have been copied from there.
  std::vector<ArrayRef> commit_states(Engine& engine, std::vector<ArrayRef>& slots) const;

  friend bool operator==(const TracePorts&, const TracePorts&) = default;
};

/// A trace as a command graph, which its effects cut into parts.
///
/// A graph's addresses are fixed, so each input has a home. Arguments are copied in and results are copied
/// out on every launch. States live in their homes and are updated there, as long as no snapshot of them
/// exists.
class TraceGraph {
 public:
  /// A state's present value. It is `exclusive` if only the state's owner can reach this object.
  struct StateValue {
    const Array* array;
    bool exclusive;
  };

  struct Outcome {
    std::vector<ArrayRef> results;
    /// For each state its next value, or null if it stays the same object.
    std::vector<ArrayRef> states;
  };

  /// Records the graph and runs nothing. The values give the homes their layouts.
  TraceGraph(const Trace& trace, const TracePorts& ports, std::span<const ArrayRef> arguments,
             std::span<const StateValue> states);

  /// False if a launch would write over memory that someone can still see.
  bool can_launch(std::span<const StateValue> states) const;

  /// The states must not depend on a check that is open or has failed.
  Outcome launch(std::span<const ArrayRef> arguments, std::span<const StateValue> states);

 private:
  /// Keeps a buffer's address valid without counting as someone who sees its contents.
  class Home {
   public:
    explicit Home(const Array& array);
    Home(Home&&) noexcept = default;
    Home& operator=(Home&&) = delete;
    ~Home();

    /// An array that owns the memory, and one that borrows it and so looks free to be written over.
    ArrayRef share() const { return ArrayRef::make(buffer_, layout_, dtype_); }
    ArrayRef borrow() const { return ArrayRef::make(Ref<Buffer>::make(buffer_->address()), layout_, dtype_); }

    bool holds(const Array& array) const { return overlaps(array) && array.layout().same_as(layout_); }
    /// Not by way of the application, which may have wrapped a blob of this very memory.
    bool overlaps(const Array& array) const {
      return array.buffer()->is_writable() && array.buffer()->address() == buffer_->address();
    }
    int viewers() const { return viewers_of(buffer_); }

   private:
    Ref<Buffer> buffer_;
    Layout layout_;
    DType dtype_;
  };

  static int viewers_of(const Ref<Buffer>& buffer) { return buffer.use_count() - buffer->pins; }

  Home new_home(const Array& like) const;
  void record_parts(const Trace& trace);
  void record_returns(std::vector<ArrayRef>& slots);
  void set_entry(CheckRange checks);
  ArrayRef outside_updated_homes(const ArrayRef& array) const;

  Engine& engine_;
  const TracePorts& ports_;
  GraphBuild build_;
  std::vector<Home> argument_homes_;
  std::vector<Home> state_homes_;
  std::vector<ArrayRef> results_;
  /// The checks that the trace's constants depend on.
  CheckRange constant_checks_;
  /// Whether the device's flag for the entry check is known to be true.
  bool is_entry_clear_ = true;
  std::int64_t launches_ = 0;
  /// One before each effect and one after the last. Null between two effects that follow each other.
  std::vector<std::unique_ptr<CommandGraph>> parts_;
};

}  // namespace kiln::detail::runtime
