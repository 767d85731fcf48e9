#pragma once

#include <functional>
#include <vector>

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
};

}  // namespace kiln::detail::runtime
