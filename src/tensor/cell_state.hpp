#pragma once

#include <mutex>

#include "kiln/tensor/cell.hpp"
#include "kiln/tensor/setting.hpp"
#include "tensor/cell_lock.hpp"

namespace kiln::detail {

struct AnyCell::State : RefCounted {
  State(AnyTensor initial, Adopt adopter) : value(std::move(initial)), adopt(adopter) {}

  CellLock mutex;
  AnyTensor value;
  Adopt adopt;
  /// Whether the readers take a tensor of any backend on the device, as those of the random stream do.
  bool is_portable = false;
};

/// Access to a cell that keeps other threads out, and that no observer sees. The cell must outlive it.
class LockedCell {
 public:
  explicit LockedCell(const AnyCell& cell) : state_(&cell.state()), lock_(state_->mutex) {}

  const AnyTensor& value() const { return state_->value; }
  bool is_portable() const { return state_->is_portable; }
  void make_portable() { state_->is_portable = true; }
  void set(const AnyTensor& value) {
    state_->value = state_->adopt != nullptr ? state_->adopt(state_->value, value) : value.checked();
  }
  /// Also takes over whether the value is tracked.
  void replace(const AnyTensor& value) { state_->value = value; }

 private:
  AnyCell::State* state_;
  std::unique_lock<CellLock> lock_;
};

/// Stands between a thread and its cells. This is how `capture` and `checkpoint` find a function's state.
class CellObserver {
 public:
  virtual ~CellObserver() = default;

  virtual void on_creation(const AnyCell& cell) = 0;
  /// What the thread reads, which is not what another thread has set meanwhile.
  virtual AnyTensor read(const AnyCell& cell) = 0;
  /// Sets the cell, or leaves it as it is.
  virtual void write(const AnyCell& cell, const AnyTensor& value) = 0;

  virtual std::int64_t read(const Setting::Shared& setting) = 0;
  virtual void write(const Setting::Shared& setting, std::int64_t value) = 0;
};

inline constinit thread_local CellObserver* cell_observer = nullptr;

}  // namespace kiln::detail
