// Gaussian elimination with partial pivoting. The lanes are separate matrices, so rows swap by selection.
#include <algorithm>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/transpose.hpp"

namespace kiln::detail::cpu::simd {
namespace {

template <class T>
class Elimination {
 public:
  explicit Elimination(const TinySystems& systems)
      : systems_(systems), size_(systems.size), columns_(systems.columns) {}

  void run() {
    load(a_, systems_.a, size_);
    load(b_, systems_.result, columns_);
    for (int k = 0; k < size_; ++k) {
      const Vector<T> pivot = bring_up_pivot(k);
      if (columns_ == 0) report(pivot + 1, k, size_);
      clear_below(k);
    }
    if (columns_ == 0) return store(a_, size_);
    report(substitute(), 0, 1);
    store(b_, columns_);
  }

 private:
  static constexpr int lanes = vector_lanes<T>;
  static constexpr int most_elements = TinySystems::largest * TinySystems::largest;

  Vector<T>& a(int row, int column) { return a_[row * size_ + column]; }
  Vector<T>& b(int row, int column) { return b_[row * columns_ + column]; }

  void load(Vector<T>* matrix, const void* source, int columns) const {
    const int elements = size_ * columns;
    if (systems_.count < lanes) std::fill_n(matrix, elements, Vector<T>{});
    transpose(reinterpret_cast<T*>(matrix), lanes, static_cast<const T*>(source), elements, systems_.count,
              elements);
  }

  void store(const Vector<T>* matrix, int columns) const {
    const int elements = size_ * columns;
    transpose(static_cast<T*>(systems_.result), elements, reinterpret_cast<const T*>(matrix), lanes, elements,
              systems_.count);
  }

  void report(Vector<T> numbers, int place, int count) const {
    for (int lane = 0; lane < systems_.count; ++lane)
      systems_.integers[lane * count + place] = static_cast<std::int32_t>(numbers[lane]);
  }

  /// Returns the row that it swaps with row `k`.
  Vector<T> bring_up_pivot(int k) {
    const auto magnitude = [](Vector<T> x) { return x < 0 ? -x : x; };
    Vector<T> pivot = Vector<T>{} + static_cast<T>(k);
    Vector<T> largest = magnitude(a(k, k));
    for (int i = k + 1; i < size_; ++i) {
      const Vector<T> own = magnitude(a(i, k));
      pivot = own > largest ? Vector<T>{} + static_cast<T>(i) : pivot;
      largest = own > largest ? own : largest;
    }
    for (int i = k + 1; i < size_; ++i) {
      const auto swap = [is_pivot = pivot == static_cast<T>(i)](Vector<T>& top, Vector<T>& other) {
        const Vector<T> old = top;
        top = is_pivot ? other : old;
        other = is_pivot ? old : other;
      };
      for (int j = 0; j < size_; ++j) swap(a(k, j), a(i, j));
      for (int j = 0; j < columns_; ++j) swap(b(k, j), b(i, j));
    }
    return pivot;
  }

  void clear_below(int k) {
    const Vector<T> divisor = a(k, k) == 0 ? Vector<T>{} + 1 : a(k, k);
    for (int i = k + 1; i < size_; ++i) {
      const Vector<T> factor = a(i, k) /= divisor;
      for (int j = k + 1; j < size_; ++j) a(i, j) -= factor * a(k, j);
      for (int j = 0; j < columns_; ++j) b(i, j) -= factor * b(k, j);
    }
  }

  /// Returns the place, counted from 1, of the first pivot that is zero, or 0.
  Vector<T> substitute() {
    Vector<T> failure = {};
    for (int i = size_ - 1; i >= 0; --i) {
      for (int j = 0; j < columns_; ++j) {
        Vector<T> rest = b(i, j);
        for (int k = i + 1; k < size_; ++k) rest -= a(i, k) * b(k, j);
        b(i, j) = rest / a(i, i);
      }
      failure = a(i, i) == 0 ? Vector<T>{} + static_cast<T>(i + 1) : failure;
    }
    return failure;
  }

  const TinySystems& systems_;
  int size_;
  int columns_;
  Vector<T> a_[most_elements];
  Vector<T> b_[most_elements];
};

}  // namespace

void install_eliminations(Kernels& kernels) {
  kernels.reals[DType::f32].eliminate = [](const TinySystems& systems) { Elimination<float>(systems).run(); };
  kernels.reals[DType::f64].eliminate = [](const TinySystems& systems) {
    Elimination<double>(systems).run();
  };
}

}  // namespace kiln::detail::cpu::simd
