#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/kernels/install.hpp"

namespace kiln::detail::cpu::simd {
namespace {

/// The channels that go through a window together.
constexpr std::int64_t channel_block = 256;

template <class T, class Tap>
void max_pool(const PoolWindows& windows, const void* x, void* maxima, void* chosen) {
  const auto [pixels, taps, channels] = windows;
  for (const Offsets& pixel : pixels) {
    for (std::int64_t first = 0; first < channels; first += channel_block) {
      const std::int64_t count = std::min(channel_block, channels - first);
      T* const best = static_cast<T*>(maxima) + pixel.other + first;
      std::int32_t best_tap[channel_block];
      std::fill_n(best, count, -std::numeric_limits<T>::infinity());
      std::fill_n(best_tap, count, taps.empty() ? 0 : static_cast<std::int32_t>(taps.front().other));
      for (const Offsets& tap : taps) {
        const T* const values = static_cast<const T*>(x) + (pixel.source + tap.source + first);
        const auto number = static_cast<std::int32_t>(tap.other);
#pragma omp simd
        for (std::int64_t c = 0; c < count; ++c) {
          const T value = values[c];
          const T old = best[c];
          const std::int32_t old_tap = best_tap[c];
          const bool wins = value > old || std::isnan(value);
          best[c] = wins ? value : old;
          best_tap[c] = wins ? number : old_tap;
        }
      }
      Tap* const out = static_cast<Tap*>(chosen) + pixel.other + first;
      for (std::int64_t c = 0; c < count; ++c) out[c] = static_cast<Tap>(best_tap[c]);
    }
  }
}

/// Writes or adds to `sums` the gradient of the channels whose chosen tap is `number`.
template <bool Accumulate, class T, class Tap>
[[gnu::always_inline]] inline void route(std::int64_t channels, T* sums, const T* gradient, const Tap* chosen,
                                         std::int64_t number) {
#pragma omp simd
  for (std::int64_t c = 0; c < channels; ++c) {
    const T value = gradient[c];
    const T share = chosen[c] == static_cast<Tap>(number) ? value : T{0};
    sums[c] = Accumulate ? sums[c] + share : share;
  }
}

/// Here the pixels belong to the input's gradient, and a pixel's taps lead to the windows that contain it.
template <class T, class Tap>
void max_pool_grad(const PoolWindows& windows, const void* gradient, const void* chosen, void* result) {
  const auto [pixels, taps, channels] = windows;
  for (const Offsets& pixel : pixels) {
    T* const sums = static_cast<T*>(result) + pixel.other;
    if (taps.empty()) std::fill_n(sums, channels, T{0});
    for (const Offsets& tap : taps) {
      const T* const values = static_cast<const T*>(gradient) + (pixel.source + tap.source);
      const Tap* const numbers = static_cast<const Tap*>(chosen) + (pixel.source + tap.source);
      if (&tap == taps.data()) {
        route<false>(channels, sums, values, numbers, tap.other);
      } else {
        route<true>(channels, sums, values, numbers, tap.other);
      }
    }
  }
}

template <class T, class Tap>
void install(Kernels& kernels) {
  kernels.reals[dtype_of<T>].max_pool[dtype_of<Tap>] = max_pool<T, Tap>;
  kernels.reals[dtype_of<T>].max_pool_grad[dtype_of<Tap>] = max_pool_grad<T, Tap>;
}

}  // namespace

void install_pools(Kernels& kernels) {
  install<float, std::uint8_t>(kernels);
  install<float, std::int32_t>(kernels);
  install<double, std::uint8_t>(kernels);
  install<double, std::int32_t>(kernels);
}

}  // namespace kiln::detail::cpu::simd
