#include "kernel/polynomial.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>

namespace kiln::detail::kernel {
namespace {

constexpr std::size_t most_terms = 16;
constexpr std::size_t most_factors = 8;
/// The product of two such coefficients is exact in a double.
constexpr double largest_coefficient = 1 << 26;

bool is_short(const Polynomial& polynomial) {
  return polynomial.terms().size() <= most_terms &&
         std::ranges::all_of(polynomial.terms(), [](const auto& term) {
           return term.first.size() <= most_factors && std::abs(term.second) <= largest_coefficient;
         });
}

bool has_thread(const Definition& definition, const Polynomial& polynomial) {
  const auto is_thread = [&](Id factor) { return definition.nodes[factor].kind == Node::Kind::thread; };
  return std::ranges::any_of(polynomial.terms(),
                             [&](const auto& term) { return std::ranges::any_of(term.first, is_thread); });
}

std::optional<Polynomial> combine(const Definition& definition, Id id, const std::vector<Polynomial>& known) {
  const Node& node = definition.nodes[id];
  if (node.kind == Node::Kind::loop) {
    const Polynomial& begin = known[node.operands[0]];
    if (!has_thread(definition, begin) || has_thread(definition, known[node.operands[1]] - begin))
      return std::nullopt;
    return begin + Polynomial({id}, 1);
  }
  if (node.kind == Node::Kind::constant) return Polynomial({}, node.value().real());
  if (node.kind != Node::Kind::apply) return std::nullopt;
  const Polynomial& a = known[node.operands.front()];
  const Polynomial& b = known[node.operands.back()];
  switch (node.fn) {
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::neg: return Polynomial() - a;
    default: return std::nullopt;
  }
}

}  // namespace

double Polynomial::coefficient(const Factors& factors) const {
  const auto term = terms_.find(factors);
  return term != terms_.end() ? term->second : 0;
}

Polynomial Polynomial::extract(Id factor) {
  Polynomial quotient;
  for (const auto& [factors, coefficient] : std::exchange(terms_, {})) {
    Factors rest = factors;
    const auto found = std::ranges::find(rest, factor);
    Polynomial& target = found == rest.end() ? *this : quotient;
    if (found != rest.end()) rest.erase(found);
    target.add(rest, coefficient);
  }
  return quotient;
}

void Polynomial::add(const Factors& factors, double coefficient) {
  terms_[factors] += coefficient;
  if (terms_[factors] == 0) terms_.erase(factors);
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [factors, coefficient] : b.terms_) a.add(factors, coefficient);
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, first] : a.terms_) {
    for (const auto& [right, second] : b.terms_) {
      Polynomial::Factors factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      product.add(factors, first * second);
    }
  }
  return product;
}

std::vector<Polynomial> expand(const Definition& definition) {
  std::vector<Polynomial> polynomials(definition.nodes.size());
  for (Id id = 0; id < std::ssize(polynomials); ++id) {
    const Node& node = definition.nodes[id];
    if (node.type != DType::i32 && node.type != DType::i64) continue;
    const std::optional<Polynomial> combined = combine(definition, id, polynomials);
    polynomials[id] = combined && is_short(*combined) ? *combined : Polynomial({id}, 1);
  }
  return polynomials;
}

}  // namespace kiln::detail::kernel
