#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/fork.hpp"
#include "runtime/memory/pool.hpp"

namespace kiln::detail::runtime {

/// The numbers of the first and the last device-side check that an array depends on. Zeros for none.
///
/// A range is cheap to pass from inputs to results, and errs on the safe side: it also covers the checks in
/// between, if they were made before the host last waited for the device.
struct CheckRange {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

/// What the host knows of a range of checks: `open` until all their results have been read back.
enum class Verdict : std::uint8_t { passed, failed, open };

/// A launch that checks indices against the size of an axis.
struct IndexCheck {
  std::string_view op;
  int axis = 0;
  std::int64_t size = 0;
  /// The message for a failure, if it is not an index out of range.
  std::string_view complaint = {};
  /// If set, makes the whole message from the reported index.
  std::function<std::string(std::int64_t)> describe = {};
};

/// Errors that only the device can find. A kernel reports one in a slot of device memory; the host looks at
/// the slots when it waits for the device anyway.
class FaultLog {
 public:
  /// Two i64 on the device: a flag and the offending index. They start as zero and belong to one launch.
  class Slot : public RefCounted {
   public:
    explicit Slot(FaultLog& log) : log_(log), index_(log.take_slot()) {}
    ~Slot() override { log_.give_back(index_); }

    const Ref<Allocation>& buffer() const { return log_.slots_; }
    /// The slot's offset in `buffer()`, in i64 elements.
    std::int64_t offset() const { return 2 * static_cast<std::int64_t>(index_); }
    std::byte* address() const { return buffer()->address() + offset() * sizeof(std::int64_t); }

   private:
    FaultLog& log_;
    std::size_t index_;
  };

  struct Pending {
    Ref<Slot> slot;
    IndexCheck check;
  };

  FaultLog(Driver& driver, const DeviceTraits& traits, MemoryPool& pool)
      : driver_(driver), traits_(traits), pool_(pool) {}

  Ref<Slot> reserve() { return Ref<Slot>::make(*this); }

  /// Notes that a launch that may report to `slot` has been queued, and returns the range for its results.
  CheckRange add(Ref<Slot> slot, const IndexCheck& check);

  /// The range for an array that depends on `a` and `b`, less the checks that are known to have passed.
  CheckRange merge(CheckRange a, CheckRange b) { return b.last == 0 ? a : merge_unsettled(a, b); }

  /// Whether a check in `range` is known to have failed. Does not wait for the device.
  bool has_failed(CheckRange range);

  /// The verdict as known so far, without waiting for the device.
  Verdict verdict(CheckRange range) {
    if (range.last > settled_) return has_failed(range) ? Verdict::failed : Verdict::open;
    return has_failed(range) ? Verdict::failed : Verdict::passed;
  }

  /// Waits for the device if the verdict is open. A failure is not thrown here, but by the next read.
  bool passes(CheckRange range);

  /// Calls `visit` with the checks in `range` that are still open. Until it returns, their slots are neither
  /// cleared nor reused, so it can queue a launch that reads them.
  void with_open_checks(CheckRange range, const std::function<void(std::span<const Pending>)>& visit);

  /// `Driver::download`. A small one reads the pending checks too, which spares a second wait for the device.
  void download(const std::byte* source, std::span<std::byte> target);

  /// Throws if a check in `range` has failed, or any other whose failure has not been thrown yet.
  void throw_failures(CheckRange range) {
    if (added_ != settled_ || has_failures_) settle_and_throw(range);
  }

 private:
  std::size_t take_slot();
  void give_back(std::size_t index);
  CheckRange merge_unsettled(CheckRange a, CheckRange b);
  void settle_and_throw(CheckRange range);
  /// Waits for the pending checks and reads their slots, along with `target` if it is not empty.
  void settle(const std::byte* source = nullptr, std::span<std::byte> target = {});
  const std::pair<const std::int64_t, std::string>* first_failure(CheckRange range) const;

  Driver& driver_;
  const DeviceTraits& traits_;
  MemoryPool& pool_;

  /// Recursive because settling drops slots, which come back through `give_back`.
  RecursiveMutex mutex_;
  Ref<Allocation> slots_;
  /// A min-heap, so that consecutive checks mostly get adjacent slots.
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> free_slots_;
  /// The checks numbered from `settled_ + 1`.
  std::vector<Pending> pending_;
  std::atomic<std::int64_t> added_{0};
  std::atomic<std::int64_t> settled_{0};
  std::atomic<bool> has_failures_{false};
  std::map<std::int64_t, std::string> failures_;
  std::optional<std::string> unreported_;
};

}  // namespace kiln::detail::runtime
