#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string_view>
#include <vector>

#include "core/fail.hpp"
#include "cpu/linalg/orthogonal.hpp"

namespace kiln::detail::cpu {

/// A bidiagonal matrix, or one half of a symmetric tridiagonal one, that is made from a normalized matrix.
struct Band {
  explicit Band(Index size) : diagonal(size), beside(size) {}

  /// Calls `sweep(first, last, negligible)` on blocks that have no zero beside their diagonal, until only the
  /// diagonal is left.
  void diagonalize(std::string_view op, const auto& sweep) {
    Index sweeps_left = 30 * std::ssize(diagonal);
    for (Index last = std::ssize(diagonal) - 1; last > 0;) {
      Index first = last;
      double norm = std::abs(diagonal[last]);
      for (; first > 0 && beside[first - 1] != 0; --first)
        norm = std::max(norm, std::abs(diagonal[first - 1]) + std::abs(beside[first - 1]));
      const double negligible = std::max(norm * std::numeric_limits<double>::epsilon() / 2, 1e-100);
      Index split = last;
      while (split > first && std::abs(beside[split - 1]) > negligible) --split;
      if (split > first) beside[split - 1] = 0;
      if (split == last) {
        --last;
      } else {
        if (--sweeps_left < 0) fail("{}: the iteration did not converge", op);
        sweep(split, last, negligible);
      }
    }
  }

  /// The positions of the diagonal's elements, sorted by those.
  std::vector<Index> order(const auto& precedes) const {
    std::vector<Index> positions(diagonal.size());
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::sort(positions, precedes, [&](Index i) { return diagonal[i]; });
    return positions;
  }

  std::vector<double> diagonal;
  /// Element `i` lies between `diagonal[i]` and `diagonal[i + 1]`.
  std::vector<double> beside;
};

/// Wilkinson's shift: the eigenvalue of [[a, b], [b, c]] that is nearer to c.
inline double shift_for(double a, double b, double c) {
  const double half = (a - c) / 2;
  return b == 0 ? c : c - b * (b / (half + std::copysign(Givens(half, b).length, half)));
}

}  // namespace kiln::detail::cpu
