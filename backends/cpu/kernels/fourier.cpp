// Stockham's algorithm, which needs no reordering pass. The lanes are separate signals, so it needs no
// shuffles.
#include <algorithm>
#include <utility>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/transpose.hpp"

namespace kiln::detail::cpu::simd {
namespace {

template <class T>
struct Points {
  Vector<T> re;
  Vector<T> im;

  Points operator+(const Points& other) const { return {re + other.re, im + other.im}; }
  Points operator-(const Points& other) const { return {re - other.re, im - other.im}; }
  Points operator*(T factor) const { return {re * factor, im * factor}; }
  /// Times the complex number at `root`.
  Points turned(const T* root) const { return {re * root[0] - im * root[1], re * root[1] + im * root[0]}; }
  Points times_i() const { return {-im, re}; }
  Points conjugate() const { return {re, -im}; }
};

template <class T>
class Transform {
 public:
  explicit Transform(const FourierBlock& block)
      : block_(block),
        points_(block.points),
        now_(static_cast<Points<T>*>(block.scratch)),
        next_(now_ + points_ + 1) {}

  void run() {
    constexpr std::int64_t lanes = vector_lanes<T>;
    const std::int64_t length = block_.chirp_length > 0 ? block_.chirp_length : points_;
    const std::int64_t given = 2 * (length + (block_.is_real && block_.is_inverse ? 1 : 0));
    const std::int64_t made = 2 * (length + (block_.is_real && !block_.is_inverse ? 1 : 0));
    if (block_.signals < lanes) std::fill_n(now_, points_ + 1, Points<T>{});
    transpose(reinterpret_cast<T*>(now_), lanes, static_cast<const T*>(block_.source), given, block_.signals,
              given);
    if (block_.is_real && block_.is_inverse) pair_up();
    block_.chirp_length > 0 ? convolve_with_chirp() : run_passes();
    if (block_.is_real && !block_.is_inverse) untangle();
    transpose(static_cast<T*>(block_.target), made, reinterpret_cast<const T*>(now_), lanes, made,
              block_.signals);
  }

 private:
  void run_passes() {
    std::int64_t stride = 1;
    for (const int radix : block_.radices) {
      switch (radix) {
        case 2: pass<2>(2, stride); break;
        case 3: pass<3>(3, stride); break;
        case 4: pass<4>(4, stride); break;
        case 5: pass<5>(5, stride); break;
        default: pass<0>(radix, stride);
      }
      stride *= radix;
      std::swap(now_, next_);
    }
  }

  // The conjugate's forward transform stands in for the inverse one.
  void convolve_with_chirp() {
    const std::int64_t length = block_.chirp_length;
    const T* const chirp = static_cast<const T*>(block_.chirp);
    for (std::int64_t i = 0; i < length; ++i) now_[i] = now_[i].turned(chirp + 2 * i);
    std::fill(now_ + length, now_ + points_, Points<T>{});
    run_passes();
    for (std::int64_t i = 0; i < points_; ++i) now_[i] = now_[i].turned(chirp + 2 * (length + i)).conjugate();
    run_passes();
    for (std::int64_t i = 0; i < length; ++i) now_[i] = now_[i].conjugate().turned(chirp + 2 * i);
  }

  /// The `power`-th power of the root of unity of order `points_`.
  const T* root(std::int64_t power) const {
    return static_cast<const T*>(block_.roots) + (block_.is_real ? 4 : 2) * power;
  }

  /// A `Radix` of 0 stands for any odd one.
  template <int Radix>
  void pass(int given_radix, std::int64_t stride) {
    constexpr int room = Radix > 0 ? Radix : FourierBlock::largest_radix;
    const int radix = Radix > 0 ? Radix : given_radix;
    const std::int64_t part = points_ / radix;
    const Points<T>* const source = now_;
    Points<T>* const target = next_;
    T circle[room][2];
    for (int k = 0; k < radix; ++k) std::copy_n(root(k * part), 2, circle[k]);
    for (std::int64_t first = 0; first < part; first += stride) {
      T twiddles[room][2];
      for (int k = 0; k < radix; ++k) std::copy_n(root(k * first), 2, twiddles[k]);
      for (std::int64_t q = 0; q < stride; ++q) {
        Points<T> values[room];
        for (int j = 0; j < radix; ++j) values[j] = source[first + q + j * part];
        butterfly<Radix>(radix, values, circle);
        for (int k = 0; k < radix; ++k)
          target[radix * first + k * stride + q] =
              k == 0 || first == 0 ? values[k] : values[k].turned(twiddles[k]);
      }
    }
  }

  template <int Radix, int Room>
  [[gnu::always_inline]] static void butterfly(int radix, Points<T> (&x)[Room], const T (&circle)[Room][2]) {
    if constexpr (Radix == 2) {
      const Points<T> difference = x[0] - x[1];
      x[0] = x[0] + x[1];
      x[1] = difference;
    } else if constexpr (Radix == 4) {
      const Points<T> even[]{x[0] + x[2], x[0] - x[2]};
      const Points<T> odd[]{x[1] + x[3], (x[1] - x[3]).times_i() * circle[1][1]};
      for (int k = 0; k < 2; ++k) {
        x[k] = even[k] + odd[k];
        x[k + 2] = even[k] - odd[k];
      }
    } else {
      // Opposite points share their cosines and their sines.
      Points<T> sums[Room / 2 + 1];
      Points<T> differences[Room / 2 + 1];
      const Points<T> first = x[0];
      for (int j = 1; 2 * j < radix; ++j) {
        sums[j] = x[j] + x[radix - j];
        differences[j] = x[j] - x[radix - j];
        x[0] = x[0] + sums[j];
      }
      // Several frequencies at a time share the loads, and their sums overlap.
      const auto frequencies = [&]<int Count>(int k) __attribute__((always_inline)) {
        Points<T> cosines[Count];
        Points<T> sines[Count] = {};
        int powers[Count] = {};
        std::fill_n(cosines, Count, first);
        for (int j = 1; 2 * j < radix; ++j) {
#pragma GCC unroll 4
          for (int i = 0; i < Count; ++i) {
            powers[i] += k + i;
            powers[i] -= powers[i] < radix ? 0 : radix;
            cosines[i] = cosines[i] + sums[j] * circle[powers[i]][0];
            sines[i] = sines[i] + differences[j] * circle[powers[i]][1];
          }
        }
#pragma GCC unroll 4
        for (int i = 0; i < Count; ++i) {
          x[k + i] = cosines[i] + sines[i].times_i();
          x[radix - k - i] = cosines[i] - sines[i].times_i();
        }
      };
      int k = 1;
      if constexpr (Radix == 0) {
        for (; 2 * (k + panel_vectors - 1) < radix; k += panel_vectors)
          frequencies.template operator()<panel_vectors>(k);
      }
      for (; 2 * k < radix; ++k) frequencies.template operator()<1>(k);
    }
  }

  /// Splits point `k` into the spectra of the even and of the odd samples, which it returns in this order.
  std::pair<Points<T>, Points<T>> halves(std::int64_t k) const {
    const Points<T> mirrored = now_[points_ - k].conjugate();
    return {now_[k] + mirrored,
            (now_[k] - mirrored).turned(static_cast<const T*>(block_.roots) + 2 * k).times_i()};
  }

  /// From the spectrum of a real signal's pairs to that of the signal.
  void untangle() {
    now_[points_] = now_[0];
    for (std::int64_t k = 0; 2 * k <= points_; ++k) {
      const auto [even, odd] = halves(k);
      now_[points_ - k] = ((even + odd) * T(0.5)).conjugate();
      now_[k] = (even - odd) * T(0.5);
    }
    now_[0].im = now_[points_].im = Vector<T>{};
  }

  void pair_up() {
    now_[0].im = now_[points_].im = Vector<T>{};
    for (std::int64_t k = 0; 2 * k <= points_; ++k) {
      const auto [even, odd] = halves(k);
      now_[points_ - k] = (even - odd).conjugate();
      now_[k] = even + odd;
    }
  }

  const FourierBlock& block_;
  std::int64_t points_;
  Points<T>* now_;
  Points<T>* next_;
};

}  // namespace

void install_fourier(Kernels& kernels) {
  kernels.reals[DType::f32].fourier = [](const FourierBlock& block) { Transform<float>(block).run(); };
  kernels.reals[DType::f64].fourier = [](const FourierBlock& block) { Transform<double>(block).run(); };
}

}  // namespace kiln::detail::cpu::simd
