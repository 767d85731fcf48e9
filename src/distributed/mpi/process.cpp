#include "distributed/mpi/process.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "core/fail.hpp"
#include "platform/host.hpp"

namespace kiln::detail::distributed::mpi {
namespace {

std::atomic<bool> may_finalize{true};

void finalize() {
  if (may_finalize && !is_finalized()) MPI_Finalize();
}

}  // namespace

void check(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI: cannot {}: {}", action, std::string_view(text.data(), length));
}

bool is_initialized() {
  int flag = 0;
  MPI_Initialized(&flag);
  return flag != 0;
}

bool is_finalized() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

// Slurm sets SLURM_STEP_NUM_TASKS only for the tasks of `srun`, and not for a batch script.
bool is_part_of_job() {
  constexpr std::array variables = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "SLURM_STEP_NUM_TASKS"};
  return is_initialized() ||
         std::ranges::any_of(variables, [](const char* name) { return !environment_variable(name).empty(); });
}

void ensure_initialized() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (is_initialized()) return;
  int provided = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "initialize");
  if (std::atexit(finalize) != 0) fail("MPI: cannot have it finalized at exit");
}

void skip_finalize() noexcept { may_finalize = false; }

}  // namespace kiln::detail::distributed::mpi
