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
  /// The result must not be shared yet, since trials overwrite it.
  const Array& result;
  /// Set for candidates that are composed of other ops, which allocate their own result and store it here.
  /// `result` then only gives the shape and dtype.
  ArrayRef* made = nullptr;
};

/// An implementation of all calls with one `TuningKey`. Whether it is listed must depend on the key alone.
struct Candidate {
  /// "family" or "family/variant".
  std::string name;
  /// Queues work that writes the whole result, or throws an `Error`. Any thread may call it.
  std::function<void(const Operands& operands, const Ref<Allocation>& workspace)> run;
  std::size_t workspace_bytes = 0;
  /// A candidate that is not promising runs only when it is forced.
  bool is_promising = true;
  /// The version of the library or driver behind the candidate. A new version invalidates cached timings.
  std::string version = {};
  /// About the memory that `run` keeps in use while the tuner remembers it.
  std::size_t retained_bytes = std::size_t{16} << 10;
};

/// A list of candidates, the most promising first.
using Candidates = std::vector<Candidate>;

/// A candidate and about how long it should take, in any unit.
struct Estimate {
  Candidate candidate;
  double time;
  /// The hardware units that do the arithmetic. Estimates cannot compare kinds of units across devices.
  std::string_view units = {};
};

/// Sorts by estimated time. Only the best few, and the best on each kind of `units`, are marked promising,
/// since each trial costs a compilation.
Candidates rank_candidates(std::vector<Estimate> estimates, std::size_t most_promising = 4);

}  // namespace kiln::detail::runtime
