#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "capture/pointer_watch.hpp"
#include "capture/tensor_watch.hpp"
#include "kiln/capture/capture.hpp"
#include "runtime/graph/trace_graph.hpp"
#include "runtime/precision.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::detail::capture {

/// The properties of a tensor that a recording depends on.
struct Signature {
  TensorSpec spec;
  Executor* executor = nullptr;
  bool is_tracked = false;
  bool is_distributed = false;
  /// An encoded tensor is a constant of the recording, so it is compared by identity. A plain handle would
  /// count as a variable that holds it.
  TensorWatch encoded;

  static Signature of(const AnyTensor& tensor);
  friend bool operator==(const Signature&, const Signature&) = default;
};

/// The arguments and the settings of a call.
struct Conditions {
  std::vector<Signature> arguments;
  bool is_grad_enabled = true;
  runtime::Precision precision;
  std::optional<DType> autocast;
  /// For each of the caller's arguments, whether it stands among `arguments` as its two parts.
  std::vector<bool> was_complex = {};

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
    /// The trace result that the cell is set to, unless the cell is updated as a state.
    std::optional<std::size_t> result = {};
    Executor* result_executor = nullptr;
    /// `LockedCell::rebindings` at the end of the call.
    std::uint32_t rebindings = 0;
    /// The last `LockedCell::version` that was found to fit. Most cells are weights, which inference never
    /// changes.
    mutable std::uint64_t checked_version = 0;
    /// The version that the graph's last launch found or left in the state's static buffer.
    std::uint64_t launched_version = 0;

    /// Whether the value suits the recording, and `is_sound` holds for it.
    bool fits(const LockedCell& locked, bool (*is_sound)(const AnyTensor&) = nullptr) const {
      if (locked.initializer()) return false;
      if (locked.version() == checked_version) return true;
      const bool suits = locked.is_portable() || Signature::of(locked.value()) == signature;
      if (!suits || (is_sound != nullptr && !is_sound(locked.value()))) return false;
      if (is_sound != nullptr || !state) checked_version = locked.version();
      return true;
    }
  };

  /// A setting's value before the call if the function read it, and after the call if the function set it.
  struct SettingUse {
    std::optional<std::int64_t> before;
    std::optional<std::int64_t> after;
    /// What the function added before it read or set the value, and the greatest value that leaves room for
    /// that.
    std::int64_t added = 0;
    std::int64_t most = INT64_MAX;

    friend bool operator==(const SettingUse&, const SettingUse&) = default;
  };

  /// Whether the function may now reach other tensors or cells than when it was recorded.
  bool is_outdated();
  /// Whether the settings and the cells are as the function found them. For a verified recording, `replay`
  /// checks the states instead, under their locks.
  bool fits_state() const;
  /// Whether the two calls ran the same ops on the same state.
  bool repeats(const Recording& other) const;

  Conditions conditions;
  std::map<Setting::Shared, SettingUse> settings;
  /// The cells whose encoded values the function read.
  std::vector<CellUse> constants;
  /// The tensors from outside that the function read.
  std::vector<TensorWatch> watches;
  /// Where the function found its cells and settings, and the pointers that lead there.
  PointerWatch::Targets holders;
  PointerWatch pointers;
  /// `living_module_parts` at the end of the call.
  std::int64_t module_parts = 0;
  /// `all_rebindings` when the cells were last found not to be rebound.
  std::uint64_t checked_rebindings = 0;
  runtime::Trace trace;
  runtime::TracePorts ports;
  /// The cells in lock order.
  std::vector<CellUse> cells;
  /// The signature of each returned tensor, empty for an undefined one. The defined tensors come first among
  /// the trace's results.
  std::vector<std::optional<Signature>> returned;
  std::shared_ptr<const void> shell;

  /// Whether the function stored a computed tensor anywhere but in its result or in a preexisting cell.
  bool has_leaked = false;
  /// Whether the function created a cell. If the cell persists, the next call does not create it again.
  bool has_made_cell = false;
  /// Whether a second call has matched this recording. Only then is it replayed.
  bool is_verified = false;

  std::unique_ptr<runtime::TraceGraph> graph;
  /// How many consecutive calls could not launch the graph because a snapshot of a state existed.
  int blocked_calls = 0;
  bool has_memory_for_graph = true;
};

/// Runs `body` and fills in `recording`. Its trace is marked abandoned if an op failed.
Returned record(Recording& recording, std::span<AnyTensor> arguments, const Body& body);

/// Returns nothing, with no side effects, if a state does not fit the recording or has failed.
std::optional<Returned> replay(Recording& recording, std::span<const AnyTensor> arguments);

/// `array` as a result of a captured call. If it was tracked, a backward that reaches it is an error: leaving
/// it untracked would drop its part of a gradient silently.
AnyTensor as_result(const Signature& signature, runtime::ArrayRef array);

}  // namespace kiln::detail::capture
