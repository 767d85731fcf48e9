#pragma once

#include <atomic>

// Whether this process is one of several that train on different samples. Its optimizers then insist that
// what they train is distributed.
namespace kiln::detail::autodiff {

/// Increments a counter for its lifetime.
class Counted {
 public:
  explicit Counted(std::atomic<int>& count) : count_(count) { ++count_; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --count_; }

 private:
  std::atomic<int>& count_;
};

inline constinit std::atomic<int> worlds_of_several_ranks{0};
inline constinit std::atomic<int> sharded_loaders{0};

inline bool splits_batches_among_ranks() { return sharded_loaders > 0 && worlds_of_several_ranks > 0; }

}  // namespace kiln::detail::autodiff
