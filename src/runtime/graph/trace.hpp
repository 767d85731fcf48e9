#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "kiln/ops/executor.hpp"
#include "runtime/array.hpp"
#include "runtime/graph/effect.hpp"

namespace kiln::detail::runtime {

class Engine;

/// The ops that reached one engine while a function ran, for replay on other inputs. Arrays are numbered by
/// slots. Recording keeps no intermediate alive: each result carries a stamp with its slot instead.
class Trace {
 public:
  /// An input that an output replaces, as a parameter's new value replaces the old one.
  struct Update {
    std::size_t input;
    std::size_t output;
    /// Whether the input's value must survive a fault on the device.
    bool is_guarded;
  };

  // Recording.

  /// Returns an alias of `array` to use as an input, so that other uses of the same array get another slot.
  ArrayRef add_input(Engine& engine, const Array& array);

  /// Returns the array's slot. An array that the trace has not seen becomes a constant.
  std::size_t slot_of(Engine& engine, const ArrayRef& array);

  void add_step(Engine& engine, const ops::Call& call, std::vector<std::size_t> inputs, Arrays& results);
  void add_effect(Engine& engine, const Effect& effect, std::vector<std::size_t> inputs, Arrays& results);
  void add_screen(Engine& engine, std::vector<std::size_t> inputs, Arrays& results);

  /// Whether `array` is an input's stand-in or a step's result.
  bool has_made(const Array& array) const { return array.stamp.trace == token_; }
  /// Whether any input alias or step result of this trace is still alive.
  bool has_live_arrays() const { return token_.use_count() > 1; }

  /// Marks the trace as incomplete because an op has failed.
  void abandon() { is_abandoned_ = true; }
  bool is_abandoned() const { return is_abandoned_; }

  /// Notes that a step needs the host, so that the trace can only be replayed op by op.
  void forbid_graph() { allows_graph_ = false; }
  bool allows_graph() const { return allows_graph_; }

  /// Drops the steps that lead to none of `outputs`, and plans when each slot is released.
  void finish(std::span<const std::size_t> outputs, std::span<const Update> updates);

  /// Whether two finished traces have the same ops, scalars and constants. May wait for the device.
  bool repeats(const Trace& other) const;

  // Running.

  /// Null if the trace saw no op and no array.
  Engine* engine() const { return engine_; }

  std::size_t steps() const { return steps_.size(); }
  /// The first step from `first` on that is an effect, or else `steps()`.
  std::size_t next_effect(std::size_t first) const;

  /// The constants in their slots, for the caller to add the inputs to.
  std::vector<ArrayRef> initial_slots() const { return slots_; }

  /// Fills the outputs' slots. After an error, each update still has its input or already its output.
  void run(std::vector<ArrayRef>& slots) const { run(slots, 0, steps()); }
  void run(std::vector<ArrayRef>& slots, std::size_t first, std::size_t end) const;

 private:
  struct Step {
    enum class Kind : std::uint8_t { op, effect, screen };

    /// For an effect or a screen, only the results' specs are set.
    ops::Call call;
    std::vector<std::size_t> inputs;
    std::size_t first_result;
    /// For each input, whether this is the slot's last use.
    std::vector<bool> is_last_use = {};
    std::vector<std::size_t> unused_results = {};
    /// The positions of the inputs that this step replaces in guarded updates.
    std::vector<std::size_t> guarded_inputs = {};
    Kind kind = Kind::op;
    Effect effect = {};
  };

  void require_engine(Engine& engine);
  void stamp(Array& array);
  Step& add_other_step(Step::Kind kind, Engine& engine, std::vector<std::size_t> inputs, Arrays& results);
  SmallVector<ops::Handle, 8> take_inputs(const Step& step, std::vector<ArrayRef>& slots) const;
  /// The step before `end` that can run beside `main` and the views after it, or else `end`.
  std::size_t side_of(std::size_t main, std::size_t end) const;
  /// The first step that waits for `side`. One launch goes before it if it can, and hides the side's last
  /// kernel.
  std::size_t join_of(std::size_t side, std::size_t end) const;
  void run(const Step& step, std::vector<ArrayRef>& slots) const;
  Handles results_of(const Step& step, std::span<ops::Handle> inputs) const;

  /// The identity that array stamps refer to. Its use count tells whether any stamped array is alive.
  Ref<RefCounted> token_ = Ref<RefCounted>::make();
  Engine* engine_ = nullptr;
  std::vector<ArrayRef> slots_;
  /// Steps are large, and a vector would hold them up to three times as it grows.
  std::deque<Step> steps_;
  bool is_abandoned_ = false;
  bool allows_graph_ = true;
};

}  // namespace kiln::detail::runtime
