#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/array.hpp"
#include "runtime/device_cache.hpp"
#include "runtime/faults.hpp"
#include "runtime/memory_pool.hpp"

namespace kiln::detail::runtime {

/// What the launches of a command graph refer to, and what must therefore live as long as the graph.
class GraphBuild {
 public:
  explicit GraphBuild(MemoryPool& pool) : memory(pool) {}

  /// Every buffer that the launches use in passing.
  MemoryPool::Region memory;
  Pins pins;
  /// The launches that check indices. They enter the fault log each time the graph runs.
  std::vector<FaultLog::Pending> checks;
  /// What the host does between one part of the graph and the next.
  struct Effect {
    std::function<void()> run;
    /// How many of the checks come before it.
    std::size_t checks;
  };
  std::vector<Effect> effects;

  /// Stands for all checks that a launch's arguments depend on. The graph's own are numbered on from it, so
  /// far above the fault log's that their verdict is always open.
  static constexpr std::int64_t entry_check = std::int64_t{1} << 62;
  /// A bool, which says before each launch whether the entry check has passed.
  ArrayRef entry_passed;
  /// An i64, which counts the launches.
  ArrayRef launch_number;
  /// Whether a kernel that advances the count has been recorded.
  bool counts_launches = false;
};

}  // namespace kiln::detail::runtime
