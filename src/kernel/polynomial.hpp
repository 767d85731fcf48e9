#pragma once

#include <map>
#include <vector>

#include "kernel/definition.hpp"

namespace kiln::detail::kernel {

/// An integer as a sum of products of nodes. It lets terms cancel: `(i + 1) * n - i * n` is `n`, whatever `i`
/// is.
class Polynomial {
 public:
  /// Sorted.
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

/// Each integer node's. One that is no sum or product, or that would be a long one, is its own only factor.
/// The counter of a loop over a thread's own span is its start plus the trip, for which the loop then stands.
std::vector<Polynomial> expand(const Definition& definition);

}  // namespace kiln::detail::kernel
