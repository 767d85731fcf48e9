// Golub and Kahan's method: reflections make the matrix bidiagonal, and shifted sweeps make that diagonal.
#include <optional>

#include "cpu/linalg/band.hpp"

namespace kiln::detail::cpu {
namespace {

/// One pass over a block of columns applies a right reflection and the next left one. The next right vector
/// is a multiple of the row that this leaves, but for one element, so the pass multiplies by that row too.
void bidiagonalize(const PaddedMatrix& a, Band& band, Reflections& left, Reflections& right) {
  const FactorLoops& loops = factor_loops();
  const Index size = a.rows();
  const BlockSum product(size);
  const PaddedMatrix room(size, 2);
  double* const w = room[0];
  double* const row = room[1];
  const double* v = w;
  for (Index k = 0;; ++k) {
    const auto tail = [&](const double* column, Index first) {
      return Eigen::Map<const Eigen::VectorXd>(column + first, size - first);
    };
    left.tail(k) = tail(a[k], k) - tail(w, k) * v[k];
    band.diagonal[k] = left.make(k);
    if (k == size - 1) return;
    const Index top = block_start(k);
    const double* const negated = product(k, [&](Index start, double* sum) {
      const Index first = std::max(start, k + 1);
      const Columns block = a.below(k, first, std::min(start + Columns::block, size) - first);
      loops.subtract_outer(block, w + top, v + first);
      left.reflect(k, a, first, block.count);
      for (Index j = first; j < first + block.count; ++j) row[j] = a[j][k];
      loops.subtract_product(block, row + first, sum + top);
    });
    right.tail(k) = tail(row, k + 1);
    const double length = band.beside[k] = right.make(k);
    const double factor = right.tau(k) == 0 ? 0 : 1 / length;
    w[k] = 0;
    room.view().col(0).tail(size - k - 1) = (tail(negated, k + 1) + length * tail(a[k + 1], k + 1)) * factor;
    v = right.vector(k);
  }
}

/// A zero on the diagonal would stop a sweep. The rest of its row is rotated away, which splits the block.
void clear_row(Band& band, Index row, Index last, Rotations& left) {
  band.diagonal[row] = 0;
  double bulge = std::exchange(band.beside[row], 0);
  for (Index k = row + 1; k <= last; ++k) {
    const auto [length, cosine, sine] = Givens(band.diagonal[k], bulge);
    band.diagonal[k] = length;
    bulge = -sine * band.beside[k];
    band.beside[k] *= cosine;
    left.append(k, row, cosine, sine);
  }
}

void sweep(Band& band, Index first, Index last, Rotations& left, Rotations& right) {
  double* const d = band.diagonal.data();
  double* const e = band.beside.data();
  const double above = last - 1 > first ? e[last - 2] : 0;
  double x =
      d[first] * d[first] - shift_for(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                                      d[last] * d[last] + e[last - 1] * e[last - 1]);
  double bulge = d[first] * e[first];
  for (Index k = first; k < last; ++k) {
    const Givens columns(x, bulge);
    if (k > first) e[k - 1] = columns.length;
    const Givens rows(columns.cosine * d[k] + columns.sine * e[k], columns.sine * d[k + 1]);
    const double upper = columns.cosine * e[k] - columns.sine * d[k];
    const double lower = columns.cosine * d[k + 1];
    d[k] = rows.length;
    x = e[k] = rows.cosine * upper + rows.sine * lower;
    d[k + 1] = rows.cosine * lower - rows.sine * upper;
    bulge = rows.sine * e[k + 1];
    e[k + 1] *= rows.cosine;
    right.append(k, k + 1, columns.cosine, columns.sine);
    left.append(k, k + 1, rows.cosine, rows.sine);
  }
}

}  // namespace

// The matrix has at least as many rows as columns.
void factor_svd(const Sample& sample) {
  const bool has_vectors = sample.result_count() > 1;
  PaddedMatrix a = sample.input();
  const Index rows = a.rows();
  const Index size = a.columns();
  const double scale = a.normalize();
  std::optional<Reflections> q;
  if (rows > size) {
    q = triangularize(a);
    PaddedMatrix square(size, size);
    square.view() = a.view().topRows(size);
    a = std::move(square);
  }
  Band band(size);
  Reflections left(size, size, 0);
  Reflections right(size, size - 1, 1);
  bidiagonalize(a, band, left, right);

  Rotations left_turns(has_vectors ? size : 0);
  Rotations right_turns(has_vectors ? size : 0);
  band.diagonalize("svd", [&](Index first, Index last, double negligible) {
    for (Index k = last - 1; k >= first; --k) {
      if (std::abs(band.diagonal[k]) <= negligible) return clear_row(band, k, last, left_turns);
    }
    sweep(band, first, last, left_turns, right_turns);
  });

  const std::vector<Index> order = band.order([](double x, double y) { return std::abs(x) > std::abs(y); });
  Eigen::VectorXd values(size);
  for (Index i = 0; i < size; ++i) values[i] = std::abs(band.diagonal[order[i]]) * scale;
  sample.set(0, values);
  if (!has_vectors) return;

  const PaddedMatrix u(rows, sample.size(1, -1));
  left_turns.copy_to(u, order);
  left.multiply(u);
  for (Index j = size; j < u.columns(); ++j) u[j][j] = 1;
  if (q) q->multiply(u);
  sample.set(1, u.view());

  const PaddedMatrix v(size, size);
  right_turns.copy_to(v, order);
  for (Index j = 0; j < size; ++j) {
    if (band.diagonal[order[j]] < 0) v.view().col(j) *= -1;
  }
  right.multiply(v);
  sample.set(2, v.view().transpose());
}

}  // namespace kiln::detail::cpu
