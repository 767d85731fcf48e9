#pragma once

#include "kernel/grad/replay.hpp"

namespace kiln::detail::kernel {

/// Restores the variables that each iteration of a reversed loop started with, in constant memory.
///
/// Each thread keeps a stack of checkpoints. To reach an iteration it replays from the latest checkpoint not
/// beyond it, and pushes new checkpoints as it goes: far apart at first, then at every iteration. This
/// approximates Griewank's binomial schedule. Pruning removes it all if the gradient needs no variable.
class Checkpoints {
 public:
  static constexpr int most_slots = 64;

  /// Pushes the state before the forward `loop`.
  Checkpoints(const Definition& forward, Id loop, Replay& replay, Writer& writer);

  /// Sets the replay's state to the start of iteration `counter`, which must decrease by one with each call.
  void restore(Id counter);

 private:
  void push(Id counter);
  /// The counter of the next checkpoint between the one just pushed, at `counter`, and `goal`.
  Id next_stop(Id counter, Id goal);

  const Definition& forward_;
  Id loop_;
  Replay& replay_;
  Writer& writer_;
  int slots_ = most_slots;
  /// The stack: the index of its top, an array of loop counters, and an array for each forward variable.
  Id top_ = none;
  Id counters_ = none;
  Table arrays_;
};

}  // namespace kiln::detail::kernel
