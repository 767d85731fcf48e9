#include <algorithm>
#include <cstring>
#include <limits>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

/// Takes up to `Vectors` vectors of channels through a window. The last has `count` channels.
template <class T, class Tap, int Vectors>
[[gnu::always_inline]] inline void pool_channels(std::span<const Offsets> taps, const T* x, T* maxima,
                                                 Tap* chosen, std::int64_t count) {
  constexpr int lanes = vector_lanes<T>;
  using Numbers = Vector<std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>;
  const auto number_of = [](const Offsets& tap) { return Numbers{} + static_cast<std::int32_t>(tap.other); };
  Vector<T> best[Vectors];
  Numbers best_taps[Vectors];
  std::ranges::fill(best, Vector<T>{} - std::numeric_limits<T>::infinity());
  std::ranges::fill(best_taps, taps.empty() ? Numbers{} : number_of(taps.front()));
  for (const Offsets& tap : taps) {
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) {
      const Vector<T> values =
          Vectors > 1 ? load_vector<lanes>(x + tap.source + v * lanes) : load_first(x + tap.source, count);
      // NOLINTNEXTLINE(misc-redundant-expression): the second test is for NaN.
      const Numbers wins = (values > best[v]) | (values != values);
      best[v] = wins ? values : best[v];
      best_taps[v] = wins ? number_of(tap) : best_taps[v];
    }
  }
  for (int v = 0; v < Vectors; ++v) {
    store_first(maxima + v * lanes, best[v], count);
    const auto narrow = __builtin_convertvector(best_taps[v], Vector<Tap, lanes>);
    count == lanes ? store_vector(chosen + v * lanes, narrow)
                   : void(std::memcpy(chosen, &narrow, count * sizeof(Tap)));
  }
}

template <class T, class Tap>
void max_pool(const PoolWindows& windows, const void* x, void* maxima, void* chosen) {
  constexpr std::int64_t lanes = vector_lanes<T>;
  const auto [pixels, taps, channels] = windows;
  for (const Offsets& pixel : pixels) {
    const T* const values = static_cast<const T*>(x) + pixel.source;
    T* const best = static_cast<T*>(maxima) + pixel.other;
    Tap* const best_taps = static_cast<Tap*>(chosen) + pixel.other;
    std::int64_t c = 0;
    for (; c + 2 * lanes <= channels; c += 2 * lanes)
      pool_channels<T, Tap, 2>(taps, values + c, best + c, best_taps + c, lanes);
    for (; c < channels; c += lanes)
      pool_channels<T, Tap, 1>(taps, values + c, best + c, best_taps + c, std::min(lanes, channels - c));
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
