#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/onnx/program.hpp"

namespace kiln::detail::onnx {

/// The interpreter, with a value for each slot.
///
/// Values on the host stay from one run to the next, and a node that made them runs again only if an input
/// has changed. So arithmetic on shapes costs next to nothing while the shapes stay the same.
class Frame {
 public:
  explicit Frame(const Program& program);

  /// Runs the whole program. After an error the frame must not be used again.
  Values run(Executor& device, const State& state, std::span<const Value> inputs);

  /// Runs a subgraph during a run.
  Values run(const Graph& graph, std::span<const Value> inputs);

  /// Runs a node without a device, and returns whether that has left all its outputs on the host.
  bool fold(const Node& node);

  const Value& operator[](Slot slot) const { return slots_[slot].value; }

  Executor& device() const;
  bool is_training() const { return state_ != nullptr && state_->is_training; }
  /// Sets the buffer that lies in `slot`, if there is one.
  void update(Slot slot, const AnyTensor& value) const;
  /// Takes iterations from what the run's loops may spend.
  void spend_iterations(std::int64_t count);

 private:
  struct Entry {
    Value value;
    /// The clock when the value last changed, and when its node last ran on the host.
    std::uint64_t changed = 0;
    std::uint64_t computed = 0;
  };

  void run(const std::vector<Node>& nodes);
  void run(const Node& node);
  bool is_current(const Node& node) const;
  bool has_inputs_on_host(const Node& node) const;
  void assign(Slot slot, Value value);
  void release(Slot slot);

  const Program& program_;
  std::vector<Entry> slots_;
  std::uint64_t clock_ = 0;
  Executor* device_ = nullptr;
  const State* state_ = nullptr;
  std::int64_t iterations_left_ = 0;
};

}  // namespace kiln::detail::onnx
