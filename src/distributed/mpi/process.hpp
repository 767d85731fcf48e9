#pragma once

#include <mpi.h>

#include <string_view>

namespace kiln::detail::distributed::mpi {

/// Throws an `Error`, "MPI: cannot <action>: ...", for any status but success.
void check(int status, std::string_view action);

/// Whether a launcher started this process, or the application has initialized MPI.
bool is_part_of_job();

/// If MPI is not initialized yet, initializes it and finalizes it at exit.
void ensure_initialized();

bool is_initialized();
bool is_finalized();

/// `MPI_Finalize` waits for all ranks. Without it this process can exit, and the launcher then ends the rest.
void skip_finalize() noexcept;

}  // namespace kiln::detail::distributed::mpi
