#pragma once

#include <mpi.h>

#include <memory>

#include "distributed/link.hpp"

namespace kiln::detail::distributed::mpi {

/// A link on duplicates of the communicator. All its ranks call this.
std::unique_ptr<Link> make_link(MPI_Comm communicator);

}  // namespace kiln::detail::distributed::mpi
