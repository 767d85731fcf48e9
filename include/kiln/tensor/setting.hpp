#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace kiln::detail {

/// Host state that decides which ops run, such as a module's mode. `capture` records again when a setting
/// that its function read has changed, and `checkpoint` repeats what the first run saw.
///
/// Like a parameter, a copy is independent, and a move keeps the identity.
class Setting {
 public:
  using Shared = std::shared_ptr<std::atomic<std::int64_t>>;

  /// The value left in a setting's old state by move assignment, so that no recording that used it replays.
  static constexpr std::int64_t retired = INT64_MIN;

  explicit Setting(std::int64_t value = 0);
  Setting(const Setting& other) : Setting(other.get()) {}
  Setting(Setting&& other) noexcept = default;
  Setting& operator=(const Setting& other);
  Setting& operator=(Setting&& other) noexcept;
  ~Setting() = default;

  std::int64_t get() const;
  void set(std::int64_t value) const;
  /// Adds `count`, unless the sum would exceed `limit`, and returns whether it did. That does not count as a
  /// read, so one recording serves all values that leave room.
  bool advance(std::int64_t count, std::int64_t limit) const;

 private:
  /// Null after a move, which reads as 0.
  mutable Shared value_;
};

}  // namespace kiln::detail
