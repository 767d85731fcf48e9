#include "distributed/mpi/progress.hpp"

#include <chrono>

namespace kiln::detail::distributed::mpi {

Progress::Progress(MPI_Comm communicator)
    : communicator_(communicator), thread_([this](const std::stop_token& stop) { poll(stop); }) {}

void Progress::add_under_way(int change) {
  const std::scoped_lock lock(mutex_);
  under_way_ += change;
  has_work_.notify_one();
}

// It calls MPI under the lock, so that no call is left once the last collective has ended.
void Progress::poll(const std::stop_token& stop) {
  // It shares a core with the computation.
  constexpr std::chrono::microseconds pause(200);
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [&] { return under_way_ > 0; }) && !stop.stop_requested()) {
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_, &found, MPI_STATUS_IGNORE);
    has_work_.wait_for(lock, stop, pause, [] { return false; });
  }
}

}  // namespace kiln::detail::distributed::mpi
