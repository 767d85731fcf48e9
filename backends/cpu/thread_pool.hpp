#pragma once

#include <chrono>
#include <cstdint>

namespace kiln::detail::cpu {

/// How long workers are kept for a caller after it last overlapped with the others.
inline constexpr std::chrono::milliseconds crowd_memory{50};

/// A non-owning reference to a callable that takes a range of items.
struct RangeTask {
  const void* body;
  void (*call)(const void* body, std::int64_t begin, std::int64_t end);
};

void run_on_pool(std::int64_t count, std::int64_t grain, RangeTask task);

/// Calls `body(begin, end)` on ranges that cover the items from 0 to `count`, on up to `get_num_threads()`
/// threads, the caller's included. `grain` items, at least one, are the fewest that are worth handing over.
///
/// The ranges depend on the thread count, so results must not depend on the ranges. Threads that call at the
/// same time share the workers equally, and a nested call runs on its caller alone. If `body` throws, ranges
/// that have not begun are dropped and the first exception reaches the caller.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) {
  if (count / 2 >= grain) {
    run_on_pool(count, grain, {&body, [](const void* erased, std::int64_t begin, std::int64_t end) {
                                 (*static_cast<const Body*>(erased))(begin, end);
                               }});
  } else if (count > 0) {
    body(std::int64_t{0}, count);
  }
}

/// The grain for items that each take about `cost` simple operations on one element: a few microseconds of
/// vector code, which is what it costs the caller to wake a worker.
constexpr std::int64_t grain_for(std::int64_t cost) {
  constexpr std::int64_t task_cost = 1 << 16;
  return cost >= task_cost ? 1 : task_cost / (cost > 0 ? cost : 1);
}

}  // namespace kiln::detail::cpu
