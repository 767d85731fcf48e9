#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace kiln::detail::vulkan {

/// Bytes of device memory that a command reads, or reads and writes.
struct Access {
  std::uint64_t address = 0;
  std::size_t bytes = 0;
  bool writes = false;
};

/// The memory that commands have touched since the last barrier. Commands that share none of it, or only
/// read it, may run side by side.
class Hazards {
 public:
  /// Notes a command, and returns whether a barrier must precede it.
  bool add(std::span<const Access> accesses);
  /// Notes that all commands so far have been waited for.
  void clear();

 private:
  /// A sorted set of disjoint address ranges.
  class Intervals {
   public:
    bool overlaps(const Access& access) const;
    void insert(const Access& access);
    void clear() { intervals_.clear(); }

   private:
    struct Interval {
      std::uint64_t begin;
      std::uint64_t end;
    };
    std::vector<Interval> intervals_;
  };

  Intervals touched_;
  Intervals written_;
};

}  // namespace kiln::detail::vulkan
