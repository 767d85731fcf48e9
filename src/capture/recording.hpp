#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "capture/tensor_watch.hpp"
#include "kiln/capture/capture.hpp"
#include "runtime/precision.hpp"
#include "runtime/trace_graph.hpp"
#include "tensor/cell_state.hpp"
#include "tensor/module_census.hpp"

namespace kiln::detail::capture {

/// All about a tensor that a recording depends on.
struct Signature {
  TensorSpec spec;
  Executor* executor = nullptr;
  bool is_tracked = false;
  bool is_distributed = false;
  /// A quantized tensor is a constant of the recording, so it must be this very one.
  ops::Handle quantized;

  static Signature of(const AnyTensor& tensor);
  friend bool operator==(const Signature&, const Signature&) = default;
};

/// The arguments and the settings of a call.
struct Conditions {
  std::vector<Signature> arguments;
  bool is_grad_enabled = true;
  runtime::Precision precision;
  std::optional<DType> autocast;

  /// Refuses an argument whose gradient would be lost.
  static Conditions of(std::span<const AnyTensor> arguments);
  friend bool operator==(const Conditions&, const Conditions&) = default;
};

/// One call of a function, to be repeated.
struct Recording {
  /// A cell that the function uses. It is a state of the trace if the function reads it before it sets it.
  struct CellUse {
    AnyCell cell;
    Signature signature;
    std::optional<std::size_t> state = {};
    /// The trace's result that the cell is set to, where that is not the state's next value.
    std::optional<std::size_t> result = {};
    Executor* result_executor = nullptr;
    /// `LockedCell::rebindings` at the end of the call.
    std::uint32_t rebindings = 0;

    bool fits(const LockedCell& locked) const {
      return !locked.initializer() && (locked.is_portable() || Signature::of(locked.value()) == signature);
    }
  };

  /// A setting as the function found it, if it read that, and as it left it, if it set it.
  struct SettingUse {
    std::optional<std::int64_t> before;
    std::optional<std::int64_t> after;

    friend bool operator==(const SettingUse&, const SettingUse&) = default;
  };

  /// Whether the function may by now reach other tensors or cells than it did.
  bool is_outdated() const;
  /// Whether the settings and the cells are as the function found them. Once it is verified, the states are
  /// left to `replay`, which holds their locks.
  bool fits_state() const;
  /// Whether the two calls did the same.
  bool repeats(const Recording& other) const;

  Conditions conditions;
  std::map<Setting::Shared, SettingUse> settings;
  /// The cells whose quantized values the function read.
  std::vector<CellUse> constants;
  /// The tensors from outside that it read.
  std::vector<TensorWatch> watches;
  /// `living_module_parts` at the end of the call.
  std::int64_t module_parts = 0;
  runtime::Trace trace;
  runtime::TracePorts ports;
  /// In the order in which they are locked.
  std::vector<CellUse> cells;
  /// For each tensor that the function returned; nothing for an undefined one. The defined ones are the first
  /// of the trace's results.
  std::vector<std::optional<Signature>> returned;
  std::shared_ptr<const void> shell;

  /// Whether the function stored a tensor that it computed anywhere but in its result or in a cell that it
  /// found.
  bool has_leaked = false;
  /// Whether it made a cell. One that lasts is not made again by the next call.
  bool has_made_cell = false;
  /// Whether a second call has repeated it. Only then is it replayed.
  bool is_verified = false;

  std::unique_ptr<runtime::TraceGraph> graph;
  /// The calls in a row at which a snapshot kept the graph from running.
  int blocked_calls = 0;
  bool has_memory_for_graph = true;
};

/// Runs `body` and fills in `recording`, whose trace says whether it is whole.
Returned record(Recording& recording, std::span<AnyTensor> arguments, const Body& body);

/// Nothing, with nothing done, if a state does not fit the recording or has failed.
std::optional<Returned> replay(Recording& recording, std::span<const AnyTensor> arguments);

/// `array` as a result of a captured call. If it was tracked, a backward that reaches it is an error: leaving
/// it untracked would drop its part of a gradient silently.
AnyTensor as_result(const Signature& signature, runtime::ArrayRef array);

}  // namespace kiln::detail::capture
