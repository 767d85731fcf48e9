#pragma once

#include <mpi.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>

namespace kiln::detail::distributed::mpi {

/// A collective advances only inside MPI's calls. This thread makes them while the caller computes.
class Progress {
 public:
  /// MPI must allow calls from several threads.
  explicit Progress(MPI_Comm communicator);

  /// It sleeps while no collective is under way.
  void add_under_way(int change);

 private:
  void poll(const std::stop_token& stop);

  MPI_Comm communicator_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  int under_way_ = 0;
  /// Last, so that it ends first.
  std::jthread thread_;
};

}  // namespace kiln::detail::distributed::mpi
