#include "cuda/tuner.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <utility>

#include "kiln/core/error.hpp"

namespace kiln::detail::cuda {
namespace {

/// A later candidate must win by more than the noise of a timing.
constexpr double winning_ratio = 0.97;

/// Long enough that the cost of starting a graph and the resolution of events do not decide.
constexpr double trial_seconds = 400e-6;
constexpr double max_repeats = 8;

double seconds_on_device(const Context& context, const std::function<void()>& launch) {
  Event start(CU_EVENT_DEFAULT);
  Event end(CU_EVENT_DEFAULT);
  start.record(context.main_stream());
  launch();
  end.record(context.main_stream());
  end.wait();
  return end.seconds_since(start);
}

/// Launched one by one, short kernels would be timed by what they cost the host. So this times a graph of
/// several, which also proves that they can be recorded.
double seconds_per_launch(Context& context, const std::function<void()>& launch) {
  const double estimate = seconds_on_device(context, launch);
  const int repeats = static_cast<int>(std::clamp(trial_seconds / estimate, 1.0, max_repeats));
  const auto graph = context.record([&] {
    for (int i = 0; i < repeats; ++i) launch();
  });
  const int trials = repeats > 1 ? 3 : 1;
  double least = estimate;
  for (int trial = 0; trial < trials; ++trial) {
    least = std::min(least, seconds_on_device(context, [&] { graph->launch(); }) / repeats);
  }
  return least;
}

}  // namespace

int alignment_of(const std::byte* address) {
  return 1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(address) | 16U);
}

void Algorithm::run(runtime::Engine& engine, const Addresses& addresses) const {
  if (workspace_bytes() == 0) return launch(addresses, nullptr);
  const Ref<runtime::Buffer> workspace = engine.allocate(workspace_bytes());
  launch(addresses, workspace->address());
}

std::unique_ptr<Algorithm> choose_algorithm(Context& context, runtime::Engine& engine, Algorithms candidates,
                                            const Addresses& addresses, bool timed) {
  if (context.is_recording()) return candidates.empty() ? nullptr : std::move(candidates.front());

  std::unique_ptr<Algorithm> fastest;
  double seconds_to_beat = std::numeric_limits<double>::infinity();
  std::exception_ptr out_of_memory;
  for (std::unique_ptr<Algorithm>& candidate : candidates) {
    try {
      const Ref<runtime::Buffer> workspace =
          engine.allocate(std::max<std::size_t>(candidate->workspace_bytes(), 1));
      const auto launch = [&] { candidate->launch(addresses, workspace->address()); };
      launch();  // The first launch loads the code.
      if (!timed) {
        context.record(launch);
        return std::move(candidate);
      }
      if (const double seconds = seconds_per_launch(context, launch); seconds < seconds_to_beat) {
        seconds_to_beat = seconds * winning_ratio;
        fastest = std::move(candidate);
      }
    } catch (const OutOfMemory&) {
      // A repeatable choice must not depend on how much memory is free.
      if (!timed) throw;
      out_of_memory = std::current_exception();
    } catch (const Error&) {
      // A library may refuse at launch what its heuristics proposed. A fault on the GPU is thrown from here.
      context.wait();
    }
  }
  // The caller remembers a null result for good, so a passing shortage must not give one.
  if (!fastest && out_of_memory) std::rethrow_exception(out_of_memory);
  return fastest;
}

}  // namespace kiln::detail::cuda
