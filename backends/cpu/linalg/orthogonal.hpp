#pragma once

#include <functional>
#include <vector>

#include "cpu/linalg/matrices.hpp"

// Orthogonal matrices, kept as the reflections and rotations that they are made of.
namespace kiln::detail::cpu {

/// A product of Householder reflections, of which number `k` leaves the rows before `k + offset` alone.
class Reflections {
 public:
  Reflections(Index rows, Index count, Index offset) : vectors_(rows, count), taus_(count), offset_(offset) {}

  /// The rows of a reflection's vector that are not zero.
  Eigen::Map<Eigen::VectorXd> tail(Index k) const {
    return {vectors_[k] + k + offset_, vectors_.rows() - k - offset_};
  }
  const double* vector(Index k) const { return vectors_[k]; }
  double tau(Index k) const { return taus_[k]; }

  /// Replaces `tail(k)` by the vector that reflects it onto its first axis, and returns what it is there.
  double make(Index k);
  /// Applies one reflection to some columns.
  void reflect(Index k, const PaddedMatrix& a, Index column, Index count) const;
  /// Multiplies `a` by the product, from the left. That is less work if `a` is upper triangular.
  void multiply(const PaddedMatrix& a, bool is_triangular = false) const;

 private:
  PaddedMatrix vectors_;
  std::vector<double> taus_;
  Index offset_;
};

/// Leaves R in `a`, and returns Q.
Reflections triangularize(const PaddedMatrix& a);

/// A product of plane rotations. They wait, so that each strip of rows takes many while it is in the cache.
class Rotations {
 public:
  /// With a size of 0, it ignores them.
  explicit Rotations(Index size);

  void append(Index first, Index second, double cosine, double sine) {
    if (size_ == 0) return;
    waiting_.push_back({static_cast<std::int32_t>(first), static_cast<std::int32_t>(second), cosine, sine});
    if (waiting_.size() == most_waiting) flush();
  }

  /// Makes column `order[j]` of the product the start of column `j` of `target`.
  void copy_to(const PaddedMatrix& target, std::span<const Index> order);

 private:
  static constexpr std::size_t most_waiting = 1 << 14;

  Index strips() const { return strips_.columns() / size_; }
  void flush();

  Index size_;
  /// The strips lie side by side.
  PaddedMatrix strips_;
  std::vector<Rotation> waiting_;
};

/// The rotation that takes (x, y) to (length, 0).
struct Givens {
  Givens(double x, double y) {
    const double square = x * x + y * y;
    length = square > 1e-290 ? std::sqrt(square) : std::hypot(x, y);
    cosine = length == 0 ? 1 : x / length;
    sine = length == 0 ? 0 : y / length;
  }

  double length;
  double cosine;
  double sine;
};

/// A sum of columns, to which threads add for blocks of a square matrix's columns. Its order does not depend
/// on the number of threads.
class BlockSum {
 public:
  explicit BlockSum(Index size) : parts_(size, parts_for(size)) {}

  /// Calls `add(first, sum)` for the block that holds `column` and each later one. Only the rows from that
  /// block on count.
  const double* operator()(Index column, const std::function<void(Index first, double* sum)>& add) const;

 private:
  static Index parts_for(Index size);

  PaddedMatrix parts_;
};

}  // namespace kiln::detail::cpu
