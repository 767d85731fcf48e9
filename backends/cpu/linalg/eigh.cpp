// Householder's reduction to a tridiagonal matrix, and then the implicitly shifted QR iteration.
#include <functional>

#include "cpu/linalg/band.hpp"

namespace kiln::detail::cpu {
namespace {

/// One pass over the lower triangle applies a reflection, and multiplies by the vector of the next.
Reflections tridiagonalize(const PaddedMatrix& a, Band& band) {
  const Index size = a.rows();
  for (Index j = 0; j < size; ++j) {
    for (Index i = block_start(j); i < j; ++i) a[j][i] = a[i][j];
  }
  Reflections q(size, size - 1, 1);
  const BlockSum product(size);
  const PaddedMatrix room(size, 1);
  double* const w = room[0];
  const double* v = w;
  for (Index k = 0;; ++k) {
    band.diagonal[k] = a[k][k] - 2 * v[k] * w[k];
    if (k == size - 1) return q;
    const auto tail = [&](const double* column) {
      return Eigen::Map<const Eigen::VectorXd>(column + k + 1, size - k - 1);
    };
    q.tail(k) = tail(a[k]) - tail(v) * w[k] - tail(w) * v[k];
    band.beside[k] = q.make(k);
    const double* const x = q.vector(k);
    const double* const y = product(k + 1, [&](Index first, double* sum) {
      factor_loops().update_symmetric(a.below(first, first, std::min(Columns::block, size - first)),
                                      {v + first, w + first, x + first, sum + first});
    });
    w[k] = 0;
    room.view().col(0).tail(size - k - 1) =
        q.tau(k) * (tail(y) - q.tau(k) / 2 * tail(y).dot(tail(x)) * tail(x));
    v = x;
  }
}

void sweep(Band& band, Index first, Index last, Rotations& vectors) {
  double* const d = band.diagonal.data();
  double* const e = band.beside.data();
  double x = d[first] - shift_for(d[last - 1], e[last - 1], d[last]);
  double bulge = e[first];
  for (Index k = first; k < last; ++k) {
    const auto [length, cosine, sine] = Givens(x, bulge);
    if (k > first) e[k - 1] = length;
    const double turn = sine * (d[k + 1] - d[k]) + 2 * cosine * e[k];
    d[k] += sine * turn;
    d[k + 1] -= sine * turn;
    x = e[k] = cosine * turn - e[k];
    bulge = sine * e[k + 1];
    e[k + 1] *= cosine;
    vectors.append(k, k + 1, cosine, sine);
  }
}

}  // namespace

void factor_eigh(const Sample& sample) {
  const bool has_vectors = sample.result_count() > 1;
  const PaddedMatrix a = sample.input();
  const Index size = a.rows();
  const double scale = a.normalize();
  Band band(size);
  const Reflections q = tridiagonalize(a, band);
  Rotations vectors(has_vectors ? size : 0);
  band.diagonalize("eigh", [&](Index first, Index last, double) { sweep(band, first, last, vectors); });

  const std::vector<Index> order = band.order(std::less());
  Eigen::VectorXd values(size);
  for (Index i = 0; i < size; ++i) values[i] = band.diagonal[order[i]] * scale;
  sample.set(0, values);
  if (!has_vectors) return;
  const PaddedMatrix result(size, size);
  vectors.copy_to(result, order);
  q.multiply(result);
  sample.set(1, result.view());
}

}  // namespace kiln::detail::cpu
