#include "distributed/mpi/progress.hpp"

#include <chrono>

#include "kiln/core/immortal.hpp"

namespace kiln::detail::distributed::mpi {
namespace {

/// Unlike `MPI_Test`, this does not free the request, so its owner still sees the result or the error.
bool has_ended(MPI_Request request) {
  const std::unique_lock lock = lock_requests();
  int done = 0;
  return MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
}

}  // namespace

std::unique_lock<std::mutex> lock_requests() {
  static Immortal<std::mutex> mutex;
  return std::unique_lock(*mutex);
}

Progress::Progress() : thread_([this](const std::stop_token& stop) { poll(stop); }) {}

void Progress::watch(MPI_Request request) {
  const std::scoped_lock lock(mutex_);
  under_way_.push_back(request);
  has_work_.notify_one();
}

void Progress::forget(MPI_Request request) {
  const std::scoped_lock lock(mutex_);
  std::erase(under_way_, request);
}

void Progress::poll(const std::stop_token& stop) {
  // The thread pauses between polls because it shares a core with the computation.
  constexpr std::chrono::microseconds pause(200);
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [&] { return !under_way_.empty(); }) && !stop.stop_requested()) {
    std::erase_if(under_way_, has_ended);
    has_work_.wait_for(lock, stop, pause, [] { return false; });
  }
}

}  // namespace kiln::detail::distributed::mpi
