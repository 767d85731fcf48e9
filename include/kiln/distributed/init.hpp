#pragma once

#include <concepts>
#include <cstdint>

#include "kiln/dispatch/device.hpp"
#include "kiln/distributed/world.hpp"

// What Open MPI's `MPI_Comm` points to, so that this header needs none of MPI's.
struct ompi_communicator_t;  // NOLINT(readability-identifier-naming)

namespace kiln::distributed {

struct WorldOptions {
  /// The seconds that a rank waits for the others before it throws an `Error` and the world becomes unusable.
  double timeout = 600;
  /// Gradients are reduced in buckets of about this size. It must be the same on all ranks.
  std::int64_t bucket_bytes = std::int64_t{25} << 20;
  /// If false, CUDA tensors go through the host even where each rank has a GPU of its own.
  bool allow_nccl = true;
};

}  // namespace kiln::distributed

namespace kiln::detail::distributed {
kiln::distributed::World world_on(ompi_communicator_t* communicator,
                                  const kiln::distributed::WorldOptions& options);
}

namespace kiln::distributed {

/// The world of all the processes that `mpirun` or `srun` started, or else of this one alone. If the
/// application has not initialized MPI, this does, and finalizes it at exit.
World init(const WorldOptions& options = {});

/// The world of the ranks of the application's `MPI_Comm`, which it duplicates. Destroy the world before
/// `MPI_Finalize`. The type is deduced, so that `init({})` does not pick this overload with a null pointer.
World init(std::same_as<ompi_communicator_t> auto* communicator, const WorldOptions& options = {}) {
  return detail::distributed::world_on(communicator, options);
}

/// This rank's device: a machine's devices of the default device's kind go to its ranks round-robin.
Device local_device(const World& world);

}  // namespace kiln::distributed
