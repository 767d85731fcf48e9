#pragma once

#include <cstdint>

namespace kiln {

/// A device's counters since the program started.
struct Stats {
  /// Kernels and library calls issued. Copies from and to the host do not count.
  std::int64_t kernels_launched = 0;
  /// Kernels that were compiled, as opposed to found in the cache on disk.
  std::int64_t kernels_compiled = 0;
  /// Buffers taken from the memory pool.
  std::int64_t allocations = 0;
  /// Memory that tensors hold now.
  std::int64_t bytes_in_use = 0;
  /// Memory that the pool holds, in use or not.
  std::int64_t bytes_reserved = 0;
  /// The most that was ever in use at once.
  std::int64_t peak_bytes_in_use = 0;
  /// The part of `bytes_in_use` that was taken under `PersistentMemory`.
  std::int64_t persistent_bytes_in_use = 0;
  /// The command graphs that ran, for captured calls and for launches that recur. Their kernels count in
  /// `kernels_launched` too.
  std::int64_t graphs_launched = 0;
  /// How often the pool allocated memory from the device.
  std::int64_t device_allocations = 0;
  /// Batches of work handed to the device's queue, on a backend that batches.
  std::int64_t submissions = 0;
  /// Barriers between kernels, on a backend that places them itself.
  std::int64_t barriers = 0;
};

}  // namespace kiln
