#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <thread>
#include <vector>

namespace kiln::detail::runtime {

/// Work that puts one kernel into a cache. Any thread may do it.
using Compilation = std::function<void()>;

/// Threads that work through a list of compilations, beside the thread that made the pool. They stop
/// at a failure, which is left for the kernel's user to meet. The destructor skips those not yet begun.
class CompilePool {
 public:
  explicit CompilePool(std::vector<Compilation> compilations);
  CompilePool(const CompilePool&) = delete;
  CompilePool& operator=(const CompilePool&) = delete;
  ~CompilePool() { next_ = compilations_.size(); }

  bool is_busy() const { return working_ > 0; }

 private:
  void work();

  std::vector<Compilation> compilations_;
  std::atomic<std::size_t> next_{0};
  std::atomic<int> working_{0};
  std::vector<std::jthread> threads_;
};

}  // namespace kiln::detail::runtime
