#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/array.hpp"
#include "runtime/cache/device_cache.hpp"
#include "runtime/faults/fault_log.hpp"
#include "runtime/memory/pool.hpp"

namespace kiln::detail::runtime {

/// What the launches of a command graph refer to, and what must therefore live as long as the graph.
class GraphBuild {
 public:
  explicit GraphBuild(MemoryPool& pool) : main_memory(pool), side_memory(pool) {}

  MemoryPool::Region& memory() { return is_aside ? side_memory : main_memory; }

  /// The memory of the launches' temporary buffers. A side branch cannot reuse what the main one has freed.
  MemoryPool::Region main_memory;
  MemoryPool::Region side_memory;
  bool is_aside = false;
  Pins pins;
  /// The launches that check indices. They enter the fault log each time the graph runs.
  std::vector<FaultLog::Pending> checks;
  /// Host work that runs between two parts of the graph.
  struct Effect {
    std::function<void()> run;
    /// How many of the graph's checks precede the effect.
    std::size_t checks;
  };
  std::vector<Effect> effects;

  /// A pseudo-check that stands for all checks on a launch's arguments. The graph's own checks are numbered
  /// after it, so far above the fault log's numbers that their verdict is always open.
  static constexpr std::int64_t entry_check = std::int64_t{1} << 62;
  /// A device bool, set before each launch to whether the entry check has passed.
  ArrayRef entry_passed;
  /// A device i64 that counts the graph's launches.
  ArrayRef launch_number;
  /// Whether a kernel that increments `launch_number` has been recorded.
  bool counts_launches = false;
};

}  // namespace kiln::detail::runtime
