#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/ops/composite/fwd.hpp"

namespace kiln {

/// What the autotuner picked for one problem on one device.
struct TuningChoice {
  enum class Basis : std::uint8_t {
    timed,    ///< It won a timing in this process.
    cached,   ///< It won one in an earlier process.
    untimed,  ///< It is the first that runs.
  };

  struct Candidate {
    std::string name;
    /// 0 if it was not timed.
    double seconds = 0;
  };

  std::string device;
  TunedOp op = TunedOp::matmul;
  /// The sizes, strides and settings, for people to read.
  std::string problem;
  /// "general" if the problem runs the kernel that every backend has.
  std::string winner;
  Basis basis = Basis::untimed;
  /// All candidates that support the problem, most promising first.
  std::vector<Candidate> candidates = {};
  /// The number of calls, and of calls in which the winner failed to launch and the general kernel ran.
  std::int64_t calls = 0;
  std::int64_t failures = 0;
};

/// This process's choices, the most recently used last. Ops that are still queued do not count yet.
std::vector<TuningChoice> tuning_choices();

/// From now on, on all threads and devices, `op` runs only the candidate `name`, or the best of a family such
/// as "cudnn" for "cudnn/0" and "cudnn/1". A problem that has no such candidate is an `Error`, which lists
/// those that it has. An empty name ends this. Problems that a backend has only the general kernel for, such
/// as those of integers, are not affected.
void force_candidate(TunedOp op, std::string_view name);

}  // namespace kiln
