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

/// It advances after any cell's `rebindings` has, so that `capture` need not ask each cell before each
/// replay.
inline constinit std::atomic<std::uint64_t> all_rebindings{1};

/// Observes one cell's stores on every thread. A parameter uses it to know what it was copied from.
class CellListener {
 public:
  virtual ~CellListener() = default;

  /// Called after each store. `is_update` is false if only the form of the same elements changed.
  virtual void on_store(const AnyTensor& value, bool is_update) = 0;
  virtual void on_end(const AnyTensor& value) = 0;

  void note_departure() {
    ++departures;
    ++all_rebindings;
  }

  /// How often a field of a module has stopped holding the cell.
  std::atomic<std::uint32_t> departures{0};
};

/// Computes the values that a placeholder stands for, on its device and in its dtype.
using Initializer = std::shared_ptr<const std::function<AnyTensor(const AnyTensor& placeholder)>>;

struct AnyCell::State : RefCounted {
  State(AnyTensor initial, Adopt adopter) : value(std::move(initial)), adopt(adopter) {}
  ~State() override {
    if (listener) listener->on_end(value);
  }

  void note_reassignment() {
    ++reassignments;
    ++all_rebindings;
  }

  CellLock mutex;
  AnyTensor value;
  /// It counts the changes of the value, from 1.
  std::atomic<std::uint64_t> version{1};
  Adopt adopt;
  /// If set, the value is a placeholder until it is first read.
  Initializer initializer;
  std::shared_ptr<CellListener> listener;
  /// How often a variable that referred to this cell was assigned another cell.
  std::atomic<std::uint32_t> reassignments{0};
  /// Whether readers accept a tensor of any backend on the device, as readers of the random stream do.
  bool is_portable = false;
  /// Whether a failed update restores the previous value. If not, the owner salvages the failed value.
  bool reverts = true;
  /// Whether such a cell was to be updated by a replay that threw, and has not been set since.
  bool is_interrupted = false;
};

/// Exclusive access to a cell, which bypasses the `CellObserver`. The cell must outlive this object.
class LockedCell {
 public:
  explicit LockedCell(const AnyCell& cell) : state_(&cell.state()), lock_(state_->mutex) {}

  /// The value may be a placeholder.
  const AnyTensor& value() const { return state_->value; }

  /// Sets the value. If computing it fails and the cell `reverts`, the previous value is restored.
  void update(const AnyTensor& value);
  /// Sets the value with no fallback on failure.
  void set(const AnyTensor& value);
  /// Stores the same elements in another form. The cell is then tracked exactly if `value` is.
  void replace(const AnyTensor& value);
  /// Like `replace`, but the cell stays tracked if it was.
  void restate(const AnyTensor& value) { replace(adopted(value)); }

  std::uint64_t version() const { return state_->version; }
  /// The same without the lock.
  static std::uint64_t version_of(const AnyCell& cell) { return cell.state_->version; }
  bool is_portable() const { return state_->is_portable; }
  void make_portable() { state_->is_portable = true; }
  bool reverts() const { return state_->reverts; }
  void keep_failures() { state_->reverts = false; }
  bool is_interrupted() const { return state_->is_interrupted; }
  void interrupt() { state_->is_interrupted = true; }
  Initializer& initializer() const { return state_->initializer; }
  std::shared_ptr<CellListener>& listener() const { return state_->listener; }

  void note_rebinding() { state_->note_reassignment(); }
  /// A counter that changes whenever a variable that led to this cell may now lead to another.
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

/// Intercepts a thread's accesses to cells and settings. This is how `capture` finds a function's state.
class CellObserver {
 public:
  virtual ~CellObserver() = default;

  virtual void on_creation(const AnyCell& cell) = 0;
  /// Called for every reference to a cell that ends, which need not be its last.
  virtual void on_destruction(const AnyCell& /*reference*/) noexcept {}
  /// Returns the value that this thread sees, which ignores what other threads have set meanwhile.
  virtual AnyTensor read(const AnyCell& cell) = 0;
  /// Replaces the store: the observer decides whether to set the cell.
  virtual void write(const AnyCell& cell, const AnyTensor& value) = 0;

  virtual std::int64_t read(const Setting::Shared& setting) = 0;
  virtual void write(const Setting::Shared& setting, std::int64_t value) = 0;
  virtual bool advance(const Setting::Shared& setting, std::int64_t count, std::int64_t limit) {
    const std::int64_t sum = read(setting) + count;
    if (sum <= limit) write(setting, sum);
    return sum <= limit;
  }
};

inline constinit thread_local CellObserver* cell_observer = nullptr;

/// How many modules, parameters, buffers and modes exist, so that `capture` can notice an added layer.
inline constinit std::atomic<std::int64_t> living_module_parts{0};

}  // namespace kiln::detail
