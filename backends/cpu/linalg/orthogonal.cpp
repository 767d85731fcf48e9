#include "cpu/linalg/orthogonal.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

constexpr Index strip_rows = 32;

/// Calls `body(first, count)` on threads, for groups of the columns from `column` on. A group stays in the
/// cache while it takes `reflections`.
void for_groups(const PaddedMatrix& a, Index column, Index reflections, const auto& body) {
  const Index width = a.rows() > 512 ? 4 : 8;
  parallel_for(ceil_div(a.columns() - column, width), grain_for(width * a.rows() * reflections),
               [&](std::int64_t begin, std::int64_t end) {
                 for (Index first = column + begin * width; begin++ < end; first += width)
                   body(first, std::min(width, a.columns() - first));
               });
}

}  // namespace

double Reflections::make(Index k) {
  auto x = tail(k);
  auto rest = x.tail(x.size() - 1);
  const double head = std::exchange(x[0], 1);
  const double square = rest.squaredNorm();
  const double norm = square < 1e-280 ? rest.stableNorm() : std::sqrt(square);
  // A subnormal number has too few digits to make a reflection that is orthogonal.
  if (norm < 1e-290) {
    rest.setZero();
    return head;
  }
  const double length = -std::copysign(Givens(head, norm).length, head);
  taus_[k] = (length - head) / length;
  rest *= 1 / (head - length);
  return length;
}

void Reflections::reflect(Index k, const PaddedMatrix& a, Index column, Index count) const {
  const Index row = k + offset_;
  if (taus_[k] == 0) return;
  Columns part = a.below(row, column, count);
  part.rows = vectors_.below(row, k, 1).rows;
  factor_loops().reflect(part, vectors_[k] + block_start(row), taus_[k]);
}

void Reflections::multiply(const PaddedMatrix& a, bool is_triangular) const {
  const Index all = vectors_.columns();
  for_groups(a, 0, all, [&](Index first, Index count) {
    for (Index k = (is_triangular ? std::min(all, first + count) : all) - 1; k >= 0; --k)
      reflect(k, a, first, count);
  });
}

Reflections triangularize(const PaddedMatrix& a) {
  const Index steps = std::min(a.rows(), a.columns());
  // With long columns nothing stays in the cache, and threads gain more from a narrow panel.
  const Index panel = a.rows() > 4096 ? 4 : 16;
  Reflections q(a.rows(), steps, 0);
  for (Index start = 0; start < steps; start += panel) {
    const Index end = std::min(start + panel, steps);
    for (Index k = start; k < end; ++k) {
      auto column = a.view().col(k).tail(a.rows() - k);
      q.tail(k) = column;
      column.setZero();
      a[k][k] = q.make(k);
      q.reflect(k, a, k + 1, end - k - 1);
    }
    for_groups(a, end, end - start, [&](Index first, Index count) {
      for (Index k = start; k < end; ++k) q.reflect(k, a, first, count);
    });
  }
  return q;
}

Rotations::Rotations(Index size)
    : size_(size), strips_(std::min(size, strip_rows), ceil_div(size, strip_rows) * size) {
  for (Index i = 0; i < size; ++i) strips_[i / strip_rows * size + i][i % strip_rows] = 1;
  waiting_.reserve(std::min<std::size_t>(2 * size * size, most_waiting));
}

void Rotations::flush() {
  parallel_for(strips(), grain_for(2 * strip_rows * std::ssize(waiting_)),
               [&](std::int64_t begin, std::int64_t end) {
                 for (Index strip = begin; strip < end; ++strip)
                   factor_loops().rotate(strips_.below(0, strip * size_, size_), waiting_);
               });
  waiting_.clear();
}

void Rotations::copy_to(const PaddedMatrix& target, std::span<const Index> order) {
  flush();
  for (Index j = 0; j < size_; ++j) {
    for (Index row = 0; row < size_; row += strip_rows)
      std::copy_n(strips_[row / strip_rows * size_ + order[j]], std::min(strip_rows, size_ - row),
                  target[j] + row);
  }
}

Index BlockSum::parts_for(Index size) {
  return static_cast<Index>(std::bit_floor(std::clamp<std::size_t>(size * size >> 14, 1, 16)));
}

// A block keeps its part from one call to the next, and so tends to stay in one thread's cache.
const double* BlockSum::operator()(Index column, const std::function<void(Index, double*)>& add) const {
  const Index start = block_start(column);
  const Index parts = parts_for(parts_.rows() - start);
  const Index rows = parts_.below(start, 0, 1).rows;
  parallel_for(parts, 1, [&](std::int64_t begin, std::int64_t end) {
    for (Index part = begin; part < end; ++part) {
      std::fill_n(parts_[part] + start, rows, 0);
      for (Index first = start; first < parts_.rows(); first += Columns::block) {
        if ((first / Columns::block & (parts - 1)) == part) add(first, parts_[part]);
      }
    }
  });
  static constexpr double minus_ones[] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
  if (parts > 1)
    factor_loops().subtract_product(parts_.below(start, 1, parts - 1), minus_ones, parts_[0] + start);
  return parts_[0];
}

}  // namespace kiln::detail::cpu
