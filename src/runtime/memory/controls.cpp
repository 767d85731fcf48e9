#include "kiln/runtime/memory.hpp"

#include <utility>

#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln {

using detail::runtime::thread_modes;

PersistentMemory::PersistentMemory() : was_persistent_(std::exchange(thread_modes.persistent, true)) {}

PersistentMemory::~PersistentMemory() { thread_modes.persistent = was_persistent_; }

namespace detail {

Stats stats(Executor& executor) { return runtime::engine_below("stats", executor).stats(); }

// Queued ops run first: they may hold memory, and they were called under the old limit.

void release_unused_memory(Executor& executor) {
  flush(executor);
  runtime::engine_below("release_unused_memory", executor).pool().release_unused();
}

void set_memory_limit(Executor& executor, std::optional<std::size_t> bytes) {
  flush(executor);
  runtime::engine_below("set_memory_limit", executor).pool().set_limit(bytes);
}

}  // namespace detail
}  // namespace kiln
