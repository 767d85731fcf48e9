#pragma once

#include <functional>
#include <vector>

#include "kernel/replay.hpp"

namespace kiln::detail::kernel {

/// Gives a loop that is run backward the variables that each trip started with, in memory that does not grow
/// with the number of trips.
///
/// A thread keeps a stack of checkpoints. For each trip it goes forward from the latest one that is not
/// beyond it, and pushes new ones on the way: far apart at first, and at every trip towards the end. This
/// approximates Griewank's binomial schedule. If the gradient needs none of the variables, pruning removes
/// all of it.
class Checkpoints {
 public:
  static constexpr int most_slots = 64;

  /// Pushes the state before the forward `loop`.
  Checkpoints(const Definition& forward, Id loop, Replay& replay, Writer& writer);

  /// Sets the replay's state to that at the start of trip `counter`. Counters must fall by one.
  void restore(Id counter);

 private:
  void push(Id counter);
  /// The counter of the next checkpoint on the way from one that was just pushed to `goal`.
  Id next_stop(Id counter, Id goal);

  const Definition& forward_;
  Id loop_;
  Replay& replay_;
  Writer& writer_;
  int slots_ = most_slots;
  /// The position of the stack's top, an array of each checkpoint's counter, and one for each forward
  /// variable.
  Id top_ = none;
  Id counters_ = none;
  Table arrays_;
};

}  // namespace kiln::detail::kernel
