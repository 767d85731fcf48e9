#pragma once

#include <cstddef>
#include <optional>

#include "kiln/ops/executor.hpp"
#include "kiln/runtime/stats.hpp"

namespace kiln {

/// While one of these lives, the tensors that this thread makes get memory of their own, of exactly their
/// size, outside the pool that passing results share. It suits parameters and optimizer state, which updates
/// then keep in place. What counts is when an op is called, not when its queue runs.
class PersistentMemory {
 public:
  [[nodiscard]] PersistentMemory();
  PersistentMemory(const PersistentMemory&) = delete;
  PersistentMemory& operator=(const PersistentMemory&) = delete;
  ~PersistentMemory();

 private:
  bool was_persistent_;
};

namespace detail {

// These go down a stack of backends to the engine under it. A stack that has none is an `Error`.
Stats stats(Executor& executor);
void release_unused_memory(Executor& executor);
void set_memory_limit(Executor& executor, std::optional<std::size_t> bytes);

}  // namespace detail
}  // namespace kiln
