#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "kiln/tensor/cell.hpp"
#include "kiln/tensor/setting.hpp"
#include "tensor/cell_lock.hpp"

namespace kiln::detail {

/// Follows one cell from thread to thread. This is how a parameter knows what it was copied from.
class CellListener {
 public:
  virtual ~CellListener() = default;

  /// The cell holds another tensor, whose elements are new ones if it `is_update`.
  virtual void on_store(const AnyTensor& value, bool is_update) = 0;
  virtual void on_end(const AnyTensor& value) = 0;

  /// How often a field of a module has stopped holding the cell.
  std::atomic<std::uint32_t> departures{0};
};

/// Gives the values that a placeholder stands for, on its device and in its dtype.
using Initializer = std::shared_ptr<const std::function<AnyTensor(const AnyTensor& placeholder)>>;

struct AnyCell::State : RefCounted {
  State(AnyTensor initial, Adopt adopter) : value(std::move(initial)), adopt(adopter) {}
  ~State() override {
    if (listener) listener->on_end(value);
  }

  CellLock mutex;
  AnyTensor value;
  Adopt adopt;
  /// If set, the value is a placeholder until it is first read.
  Initializer initializer;
  std::shared_ptr<CellListener> listener;
  /// How often a variable that referred to this cell was given another.
  std::atomic<std::uint32_t> reassignments{0};
  /// Whether the readers take a tensor of any backend on the device, as those of the random stream do.
  bool is_portable = false;
  /// If not, the cell takes a failed value too, and its owner salvages that.
  bool reverts = true;
};

/// Access to a cell that keeps other threads out, and that no observer sees. The cell must outlive it.
class LockedCell {
 public:
  explicit LockedCell(const AnyCell& cell) : state_(&cell.state()), lock_(state_->mutex) {}

  /// It may be a placeholder.
  const AnyTensor& value() const { return state_->value; }

  /// Sets the value, which becomes the present one again if it fails.
  void update(const AnyTensor& value);
  /// Sets the value for good.
  void set(const AnyTensor& value);
  /// Puts the same elements in another form, and takes over whether they are tracked.
  void replace(const AnyTensor& value);
  /// The same, but the value stays tracked if it was.
  void restate(const AnyTensor& value) { replace(adopted(value)); }

  bool is_portable() const { return state_->is_portable; }
  void make_portable() { state_->is_portable = true; }
  bool reverts() const { return state_->reverts; }
  void keep_failures() { state_->reverts = false; }
  Initializer& initializer() const { return state_->initializer; }
  std::shared_ptr<CellListener>& listener() const { return state_->listener; }

  /// It changes whenever code that reached this cell through some variable may now reach another.
  std::uint32_t rebindings() const {
    return state_->reassignments + (state_->listener ? state_->listener->departures.load() : 0);
  }

 private:
  AnyTensor adopted(const AnyTensor& value) const {
    return state_->adopt != nullptr ? state_->adopt(state_->value, value) : value.checked();
  }

  AnyCell::State* state_;
  std::unique_lock<CellLock> lock_;
};

/// Replaces a placeholder by the values that it stands for.
void initialize(const AnyCell& cell);

/// Stands between a thread and its cells. This is how `capture` finds a function's state.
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
