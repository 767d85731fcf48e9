#pragma once

#include <map>
#include <vector>

#include "kernel/definition.hpp"

namespace kiln::detail::kernel {

/// An integer as a sum of products of nodes, so that terms cancel: `(i + 1) * n - i * n` is `n` for any `i`.
class Polynomial {
 public:
  /// Node ids in increasing order.
  using Factors = std::vector<Id>;

  Polynomial() = default;
  Polynomial(const Factors& factors, double coefficient) { add(factors, coefficient); }

  /// No coefficient is zero.
  const std::map<Factors, double>& terms() const { return terms_; }
  double coefficient(const Factors& factors) const;

  /// Removes the terms that have `factor`, and returns their sum divided by it.
  Polynomial extract(Id factor);

  friend Polynomial operator+(Polynomial a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * Polynomial({}, -1); }
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  friend bool operator==(const Polynomial&, const Polynomial&) = default;

 private:
  void add(const Factors& factors, double coefficient);

  std::map<Factors, double> terms_;
};

/// The polynomial of each integer node. A node that is not a short sum or product is a single factor. If a
/// loop's start depends on the thread but its length does not, its counter is `start + loop`, where the
/// factor `loop` counts iterations from 0.
std::vector<Polynomial> expand(const Definition& definition);

}  // namespace kiln::detail::kernel
