#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kiln/ops/executor.hpp"
#include "runtime/array.hpp"
#include "runtime/effect.hpp"

namespace kiln::detail::runtime {

class Engine;

/// The ops that reached one engine while a function ran, to be run again on other inputs. Arrays are numbered
/// by slots. While it records it keeps no intermediate alive: a result carries a stamp with its slot.
class Trace {
 public:
  /// An input whose place one of the outputs takes, as a parameter's new value takes the old one's.
  struct Update {
    std::size_t input;
    std::size_t output;
    /// Whether the input must outlast a fault on the device.
    bool is_guarded;
  };

  // Recording.

  /// Stands in for `array` as an input. It is a new object, so that an array that is both an input and
  /// something else stays apart from it.
  ArrayRef add_input(Engine& engine, const Array& array);

  /// An array that the trace has not seen becomes a constant.
  std::size_t slot_of(Engine& engine, const ArrayRef& array);

  void add_step(Engine& engine, const ops::Call& call, std::vector<std::size_t> inputs, Arrays& results);
  void add_effect(Engine& engine, const Effect& effect, std::vector<std::size_t> inputs, Arrays& results);
  /// Adds a call of `runtime::screen`.
  void add_screen(Engine& engine, std::vector<std::size_t> inputs, Arrays& results);

  /// Whether `array` is an input's stand-in or a step's result.
  bool has_made(const Array& array) const { return array.stamp.trace == token_; }
  /// Whether any such array still exists.
  bool has_live_arrays() const { return token_.use_count() > 1; }

  /// Notes that an op has failed, so that the steps are not all there.
  void abandon() { is_abandoned_ = true; }
  bool is_abandoned() const { return is_abandoned_; }

  /// Drops the steps that lead to none of `outputs`, and plans when each slot is let go.
  void finish(std::span<const std::size_t> outputs, std::span<const Update> updates);

  /// Whether the two, which are finished, run the same ops with the same numbers on equal constants. It may
  /// wait for the device.
  bool repeats(const Trace& other) const;

  // Running.

  /// Null if there was no op and no array.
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

    /// Only an op's has more than the results' specs.
    ops::Call call;
    std::vector<std::size_t> inputs;
    std::size_t first_result;
    /// For each input, whether this is the slot's last use.
    std::vector<bool> is_last_use = {};
    std::vector<std::size_t> unused_results = {};
    /// The positions of the inputs that are guarded updates' and that the step replaces.
    std::vector<std::size_t> guarded_inputs = {};
    Kind kind = Kind::op;
    Effect effect = {};
  };

  void require_engine(Engine& engine);
  void stamp(Array& array);
  Step& add_other_step(Step::Kind kind, Engine& engine, std::vector<std::size_t> inputs, Arrays& results);
  SmallVector<ops::Handle, 8> take_inputs(const Step& step, std::vector<ArrayRef>& slots) const;
  void run(const Step& step, std::vector<ArrayRef>& slots) const;
  Handles results_of(const Step& step, std::span<ops::Handle> inputs) const;

  /// What the stamps refer to.
  Ref<RefCounted> token_ = Ref<RefCounted>::make();
  Engine* engine_ = nullptr;
  std::vector<ArrayRef> slots_;
  std::vector<Step> steps_;
  bool is_abandoned_ = false;
};

}  // namespace kiln::detail::runtime
