#pragma once

#include <vector>

#include "kernel/grad/carried.hpp"

namespace kiln::detail::kernel {

/// Emits a forward program's computations into its gradient program.
///
/// Only variables can be rewound, so memory that the kernel writes is dealt with beforehand: `record` runs
/// the whole program once on copies of that memory, and keeps each load's value on a *tape*. `run` reads the
/// tapes and writes no memory, so it may be repeated from any point at which the variables are known.
class Replay {
 public:
  /// The forward program's buffers must have been declared, under their own ids.
  Replay(const Definition& forward, Writer& writer);

  void record();
  void run(const Block& block);
  void run(Id id);

  /// The node that most recently recomputed forward value `id`.
  Id operator[](Id id);
  void set_counter(Id loop, Id counter) { values_[loop] = counter; }

  /// The value of each of the forward program's variables.
  Table& state() { return state_; }
  /// The variables that are declared before a loop or a branch, and assigned inside it.
  std::vector<Id> changed_by(Id compound) const;

  /// The tape of each forward load and atomic, and the copy that `record` made of each atomic.
  const Table& tapes() const { return tapes_; }
  const Table& recorded_atomics() const { return recorded_atomics_; }

 private:
  void declare_tape(Id access);
  Id tape_index(Id access);
  Id max_trip_count(Id loop);
  void run_compound(Id id);
  void access_memory(Id id);
  Id repeat(Node node);

  const Definition& forward_;
  Writer& writer_;
  std::vector<Id> values_;
  Table state_;
  Table tapes_;
  Table recorded_atomics_;
  /// Maps each output to the scratch copy that `record` writes.
  Table copies_;
  bool is_recording_ = false;
};

}  // namespace kiln::detail::kernel
