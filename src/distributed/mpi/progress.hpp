#pragma once

#include <mpi.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace kiln::detail::distributed::mpi {

/// Hold this to start or to test a request. Any such call may move the data of any other request, which MPI
/// orders in ways that ThreadSanitizer cannot see. Only one thread at a time makes progress anyway.
[[nodiscard]] std::unique_lock<std::mutex> lock_requests();

/// A collective advances only inside MPI's calls. This thread makes them while the caller computes, and
/// sleeps once all have ended. MPI must allow calls from several threads.
class Progress {
 public:
  Progress();

  void watch(MPI_Request request);
  /// Call this before any other use of a watched request.
  void forget(MPI_Request request);

 private:
  void poll(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::vector<MPI_Request> under_way_;
  /// Declared last, so that the thread is joined before the other members are destroyed.
  std::jthread thread_;
};

}  // namespace kiln::detail::distributed::mpi
