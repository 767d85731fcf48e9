#pragma once

#include <cstddef>
#include <optional>

#include "kiln/ops/executor.hpp"
#include "kiln/runtime/stats.hpp"

namespace kiln {

/// While this guard lives, each tensor that this thread creates gets an allocation of exactly its size, apart
/// from the pool that temporaries share. This suits parameters and optimizer state, which are then updated in
/// place. The mode applies when an op is called, not when its queue runs.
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

// These act on the engine under a stack of backends, and throw an `Error` if the stack has none.
Stats stats(Executor& executor);
void release_unused_memory(Executor& executor);
void set_memory_limit(Executor& executor, std::optional<std::size_t> bytes);

}  // namespace detail
}  // namespace kiln
