// Jacobi's methods, which rotate pairs of columns until none changes. They are accurate for small values too.
#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "kernel/library.hpp"
#include "linalg/registers.hpp"
#include "linalg/tiny.hpp"

namespace kiln::detail::linalg {
namespace {

using namespace kiln::ir;

/// Convergence is quadratic, and takes about six.
constexpr int most_sweeps = 30;

/// The rotation that makes the symmetric matrix [[a, off], [off, b]] diagonal, or none if it is so already.
struct Rotation {
  Rotation(const Value& a, const Value& b, const Value& off, const Value& eps)
      : is_needed(abs(off) > eps * max(sqrt(abs(a)) * sqrt(abs(b)), eps * 0.01)),
        tangent(select(
            is_needed,
            select(b < a, -2.0, 2.0) * off / (abs(b - a) + sqrt((b - a) * (b - a) + 4.0 * off * off)), 0.0)),
        cosine(rsqrt(1.0 + tangent * tangent)),
        sine(cosine * tangent) {}

  void apply(Variable& p, Variable& q) const {
    const Value first = p;
    p = cosine * first - sine * q;
    q = sine * first + cosine * q;
  }
  void apply_to_columns(Registers& matrix, int p, int q) const {
    for (int i = 0; i < matrix.rows(); ++i) apply(matrix(i, p), matrix(i, q));
  }

  Value is_needed;
  Value tangent;
  Value cosine;
  Value sine;
};

/// A round-robin tournament. Each round pairs the same places and then moves the columns on, so that the code
/// holds one round and not a whole sweep. `rotate(p, q)` says whether it changed anything, and `move` gets a
/// function from each place to the one that its column comes from.
void sweep_until_still(Builder& k, int size, const auto& rotate, const auto& move) {
  const int circle = size % 2 == 1 ? size : size - 1;
  Variable is_moving = k.var(true);
  k.loop(0, most_sweeps, [&](const Value& /*sweep*/) {
    k.branch(is_moving, [&] {
      is_moving = false;
      k.loop(0, circle, [&](const Value& /*round*/) {
        for (int p = circle < size ? 0 : 1; 2 * p < circle; ++p)
          is_moving = is_moving || rotate(p, circle - p);
        move([&](int place) { return place < circle ? (place + 1) % circle : place; });
      });
    });
  });
}

void move_columns(Registers& matrix, const auto& source_of) {
  matrix.assign([&](int i, int j) { return Value(matrix(i, source_of(j))); });
}

/// Sorts the row `keys`, and the columns of the other matrices with it.
void sort_columns(Registers& keys, bool descending, std::initializer_list<Registers*> others) {
  for (int end = keys.columns(); end > 1; --end) {
    for (int j = 0; j + 1 < end; ++j) {
      const Value is_reversed = descending ? keys(0, j) < keys(0, j + 1) : keys(0, j) > keys(0, j + 1);
      swap_if(is_reversed, keys(0, j), keys(0, j + 1));
      for (Registers* const matrix : others) {
        for (int i = 0; i < matrix->rows(); ++i) swap_if(is_reversed, (*matrix)(i, j), (*matrix)(i, j + 1));
      }
    }
  }
}

}  // namespace

Program tiny::eigh(int size, bool has_vectors) {
  return kernel::library_kernel(
      fmt::format("{}_{}", has_vectors ? "eigh" : "eigvalsh", size), [&](Builder& k) {
        Registers a = Registers::load(k, k.input("a"), k.thread(), size, size);
        a.assign([&](int i, int j) { return Value(a(std::max(i, j), std::min(i, j))); });
        const Value eps = k.scalar("eps");
        const Value scale = a.normalize(k);
        Registers vectors = Registers::identity(k, has_vectors ? size : 0, size);
        const auto rotate = [&](int p, int q) {
          const Rotation rotation(a(p, p), a(q, q), a(p, q), eps);
          const Value shift = rotation.tangent * a(p, q);
          a(p, p) -= shift;
          a(q, q) += shift;
          a(p, q) = a(q, p) = select(rotation.is_needed, 0.0, a(p, q));
          for (int i = 0; i < size; ++i) {
            if (i == p || i == q) continue;
            rotation.apply(a(i, p), a(i, q));
            a(p, i) = a(i, p);
            a(q, i) = a(i, q);
          }
          rotation.apply_to_columns(vectors, p, q);
          return rotation.is_needed;
        };
        sweep_until_still(k, size, rotate, [&](const auto& source_of) {
          a.assign([&](int i, int j) { return Value(a(source_of(i), source_of(j))); });
          move_columns(vectors, source_of);
        });
        Registers values(k, 1, size, [&](int /*i*/, int j) { return a(j, j) * scale; });
        sort_columns(values, /*descending=*/false, {&vectors});
        values.store(k.output("values"), k.thread());
        if (!has_vectors) return;
        // The product is NaN for a matrix that is not finite, and else zero.
        vectors.assign([&](int i, int j) { return vectors(i, j) + scale * 0.0; });
        vectors.store(k.output("vectors"), k.thread());
      });
}

// The one-sided method of Hestenes. Its columns end orthogonal, and their Householder factorization gives an
// orthonormal u whatever their rank.
Program tiny::svd(int rows, int columns, int width) {
  return kernel::library_kernel(fmt::format("svd_{}x{}_{}", rows, columns, width), [&](Builder& k) {
    Registers a = Registers::load(k, k.input("a"), k.thread(), rows, columns);
    const Value eps = k.scalar("eps");
    const Value scale = a.normalize(k);
    Registers v = Registers::identity(k, width > 0 ? columns : 0, columns);
    const auto dot = [&](int p, int q) { return total(0, rows, [&](int i) { return a(i, p) * a(i, q); }); };
    const auto rotate = [&](int p, int q) {
      const Rotation rotation(dot(p, p), dot(q, q), dot(p, q), eps);
      rotation.apply_to_columns(a, p, q);
      rotation.apply_to_columns(v, p, q);
      return rotation.is_needed;
    };
    sweep_until_still(k, columns, rotate, [&](const auto& source_of) {
      move_columns(a, source_of);
      move_columns(v, source_of);
    });
    Registers values(k, 1, columns, [&](int /*i*/, int j) { return sqrt(dot(j, j)) * scale; });
    sort_columns(values, /*descending=*/true, {&a, &v});
    values.store(k.output("values"), k.thread());
    if (width == 0) return;
    Registers u = householder(k, a, width);
    u.assign([&](int i, int j) {
      return (j < columns ? select(a(j, j) < 0.0, -u(i, j), u(i, j)) : u(i, j)) + scale * 0.0;
    });
    u.store(k.output("u"), k.thread());
    v.assign([&](int i, int j) { return v(j, i) + scale * 0.0; });
    v.store(k.output("vh"), k.thread());
  });
}

}  // namespace kiln::detail::linalg
