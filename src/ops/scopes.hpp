#pragma once

#include <optional>
#include <span>
#include <utility>

#include "kiln/core/dtype.hpp"
#include "kiln/ops/any_tensor.hpp"
#include "kiln/ops/executor.hpp"

// The state of a thread that changes how its ops are called, observed or queued.
namespace kiln::detail {

inline constinit thread_local std::optional<DType> autocast_mode;

/// Is notified of each tensor that this thread passes to an op. `capture` uses it to find external tensors.
class InputObserver {
 public:
  virtual ~InputObserver() = default;
  virtual void on_input(const AnyTensor& input) = 0;
};

inline constinit thread_local InputObserver* input_observer = nullptr;

/// Is notified of this thread's ops with a one-element result. `fit` uses it to learn what a metric averages.
class ScalarObserver {
 public:
  virtual ~ScalarObserver() = default;
  virtual void on_op(const ops::Op& op, std::span<const AnyTensor> inputs, const AnyTensor& result) = 0;
};

inline constinit thread_local ScalarObserver* scalar_observer = nullptr;

/// How many transforms, such as `vmap`, this thread is inside.
inline constinit thread_local int transform_depth = 0;

/// Whether any executor of the stack queues its ops.
inline bool fuses(Executor& top) { return top.fuses() || (top.below() != nullptr && fuses(*top.below())); }

/// Marks this thread's ops within its scope as one formula. A full fusion queue is flushed before the first
/// op and never in the middle, where a flush would store the formula's temporaries.
class FormulaScope {
 public:
  FormulaScope() : is_outermost_(!std::exchange(is_open, true)) { is_empty = is_empty || is_outermost_; }
  FormulaScope(const FormulaScope&) = delete;
  FormulaScope& operator=(const FormulaScope&) = delete;
  ~FormulaScope() {
    if (is_outermost_) is_open = is_empty = false;
  }

  static inline constinit thread_local bool is_open = false;
  /// The queue clears this at the formula's first op.
  static inline constinit thread_local bool is_empty = false;

 private:
  bool is_outermost_;
};

}  // namespace kiln::detail
