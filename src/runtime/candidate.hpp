#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/array.hpp"

namespace kiln::detail::runtime {

class Engine;

/// One call of a tuned op. The arrays are those that the candidates work on, so a backend may have converted
/// the call's own.
struct Operands {
  Engine& engine;
  const ops::Call& call;
  std::span<const ArrayRef> inputs;
  /// No one else may have seen it yet, since trials write over it.
  const Array& result;
  /// Set for candidates that are made of other ops. They allocate as they go and leave their result here;
  /// `result` is then any array of that shape and dtype.
  ArrayRef* made = nullptr;
};

/// One way to run all calls that have the same `TuningKey`. A way that cannot is not listed, so whether it is
/// must depend on the key alone.
struct Candidate {
  /// "family" or "family/variant".
  std::string name;
  /// Queues the work, or throws an `Error`. It writes all of the result. Any thread may call.
  std::function<void(const Operands& operands, const Ref<Buffer>& workspace)> run;
  std::size_t workspace_bytes = 0;
  /// One that is not runs only when it is forced.
  bool is_promising = true;
  /// Of the library or the driver behind it. Another version is timed again.
  std::string version = {};
  /// About the memory that `run` keeps in use while the tuner remembers it.
  std::size_t retained_bytes = std::size_t{16} << 10;
};

/// Most promising first.
using Candidates = std::vector<Candidate>;

/// A candidate and about how long it should take, in any unit.
struct Estimate {
  Candidate candidate;
  double time;
  /// What does its arithmetic. How those compare differs between devices, so no estimate can tell.
  std::string_view units = {};
};

/// Sorts by the estimates. Only the best few and the best on each kind of units are promising, since each
/// costs a compilation to try.
Candidates rank_candidates(std::vector<Estimate> estimates, std::size_t most_promising = 4);

}  // namespace kiln::detail::runtime
