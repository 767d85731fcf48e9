#pragma once

#include <vector>

#include "runtime/faults.hpp"
#include "runtime/memory_pool.hpp"

namespace kiln::detail::runtime {

/// What the launches of a command graph refer to, and what must therefore live as long as the graph.
class GraphBuild {
 public:
  explicit GraphBuild(MemoryPool& pool) : memory(pool) {}

  /// Every buffer that the launches use in passing.
  MemoryPool::Region memory;
  /// The launches that check indices. They enter the fault log each time the graph runs.
  std::vector<FaultLog::Pending> checks;
};

}  // namespace kiln::detail::runtime
