#pragma once

#include <cstdint>

#include "kiln/kiln.hpp"

namespace kiln::test {

/// What some work adds to the default device's counters.
struct Cost {
  std::int64_t launches;
  std::int64_t allocations;
  std::int64_t compilations;
  std::int64_t graphs;
};

/// Runs what was queued before, then `work` and what it leaves queued.
template <class Work>
Cost cost_of(const Work& work) {
  sync(default_device());
  const Stats before = stats(default_device());
  work();
  sync(default_device());
  const Stats after = stats(default_device());
  return {after.kernels_launched - before.kernels_launched, after.allocations - before.allocations,
          after.kernels_compiled - before.kernels_compiled, after.graphs_launched - before.graphs_launched};
}

}  // namespace kiln::test
