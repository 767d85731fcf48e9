#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

namespace bench {

/// The seconds that one `call` takes: the median over batches of calls, each of which ends with `finish`.
/// torch_timing.py times PyTorch in the same way.
template <class Call, class Finish>
double median_seconds(Call call, Finish finish, double shortest_batch_seconds = 0.05) {
  const auto time_batch = [&](std::int64_t calls) {
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < calls; ++i) call();
    finish();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };

  constexpr std::int64_t warm_up_calls = 5;
  time_batch(warm_up_calls);
  std::int64_t calls = 1;
  while (time_batch(calls) < shortest_batch_seconds) calls *= 2;

  std::array<double, 9> times{};
  for (double& time : times) time = time_batch(calls) / static_cast<double>(calls);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace bench
