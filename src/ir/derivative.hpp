#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "kiln/ir/functions.hpp"

namespace kiln::detail::ir {

/// An expression over one application of a scalar function: its operands, its result, and that result's
/// gradient. Being data, it can be evaluated on tensors or on kernel values, and asked what it reads.
struct Term {
  enum class Kind : std::uint8_t { operand, result, gradient, constant, apply };

  Kind kind = Kind::constant;
  /// The operand's position, or the constant.
  double number = 0;
  Fn fn = Fn::copy;
  std::vector<Term> operands = {};
  /// Whether the term is a common subexpression of its formula, so that its value is worth keeping.
  bool recurs = false;

  Term(double constant) : number(constant) {}
  Term(Kind leaf, int position) : kind(leaf), number(position) {}
  Term(Fn function, std::vector<Term> terms) : kind(Kind::apply), fn(function), operands(std::move(terms)) {}

  friend bool operator==(const Term&, const Term&) = default;
};

/// The gradient of one operand, and what must be kept from the forward pass to evaluate it.
struct Derivative {
  Term term;
  std::array<bool, 3> reads_operand = {};
  bool reads_result = false;
  /// How many operations in `term` round their results.
  int roundings = 0;
};

/// The derivative of `fn` with respect to operand `position`. Throws if there is none.
const Derivative& derivative(Fn fn, int position);

}  // namespace kiln::detail::ir
