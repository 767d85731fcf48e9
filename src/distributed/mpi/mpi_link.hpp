#pragma once

#include <mpi.h>

#include <memory>

#include "distributed/link.hpp"

namespace kiln::detail::distributed::mpi {

/// Makes a link on duplicates of the communicator. All ranks of the communicator must call this.
std::unique_ptr<Link> make_link(MPI_Comm communicator);

}  // namespace kiln::detail::distributed::mpi
