#include "kernel/ranges.hpp"

#include <algorithm>
#include <cmath>

namespace kiln::detail::kernel {
namespace {

using Kind = Node::Kind;

Range operator*(const Range& a, const Range& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

/// Drops a bound that is large enough for double arithmetic to have rounded it.
Range exact(const Range& a) {
  constexpr double limit = 0x1p48;
  const Range unknown;
  return {std::abs(a.low) < limit ? a.low : unknown.low, std::abs(a.high) < limit ? a.high : unknown.high};
}

Range least(const Range& a, const Range& b) { return {std::min(a.low, b.low), std::min(a.high, b.high)}; }
Range greatest(const Range& a, const Range& b) { return {std::max(a.low, b.low), std::max(a.high, b.high)}; }
Range either(const Range& a, const Range& b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
double magnitude(const Range& a) { return std::max(-a.low, a.high); }

Range quotient(const Range& a, const Range& b, bool floors) {
  if ((b.low <= 0 && b.high >= 0) || !b.fits(DType::i64)) return {-magnitude(a), magnitude(a)};
  const auto [low, high] = std::minmax({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
  return floors ? Range{std::floor(low), std::floor(high)} : Range{std::trunc(low), std::trunc(high)};
}

}  // namespace

bool Range::fits(DType type) const {
  const double limit = type == DType::i32 ? 0x1p31 : 0x1p63;
  return low >= -limit && high < limit;
}

Range Ranges::of(const Polynomial& polynomial) {
  Range sum{0, 0};
  for (const auto& [factors, coefficient] : polynomial.terms()) {
    Range term{coefficient, coefficient};
    for (const Id factor : factors) term = term * of_factor(factor);
    term = exact(term);
    sum = {sum.low + term.low, sum.high + term.high};
  }
  return sum;
}

double Ranges::max_trip_count(Id loop) {
  const Node& node = program_.definition.nodes[loop];
  return std::max(of(program_.polynomials[node.operands[1]] - program_.polynomials[node.operands[0]]).high,
                  0.0);
}

// A sum or a product that may wrap can be anything. A lone factor may be bounded on one side only.
Range Ranges::of_node(Id id) {
  const Polynomial& polynomial = program_.polynomials[id];
  if (polynomial == Polynomial({id}, 1)) return of_factor(id);
  const Range range = of(polynomial);
  return range.fits(program_.definition.nodes[id].type) ? range : Range();
}

Range Ranges::of_factor(Id id) {
  if (const auto known = factors_.find(id); known != factors_.end()) return known->second;
  return factors_[id] = exact(derive(id));
}

Range Ranges::derive(Id id) {
  const Definition& definition = program_.definition;
  const Node& node = definition.nodes[id];
  if (node.is_argument()) return {arguments_(node), arguments_(node)};
  const double last_thread = std::max(arguments_({.kind = Kind::threads}) - 1, 0.0);
  switch (node.kind) {
    case Kind::constant: return {node.value().real(), node.value().real()};
    case Kind::thread: return {0, last_thread};
    case Kind::workgroup: return {0, std::floor(last_thread / definition.workgroup_size)};
    case Kind::local: return {0, std::min<double>(definition.workgroup_size - 1, last_thread)};
    case Kind::loop: {
      const Range begin = of_node(node.operands[0]);
      const Range end = of_node(node.operands[1]);
      if (program_.polynomials[id] == Polynomial({id}, 1))
        return {begin.low, std::max(end.high - 1, begin.low)};
      return either(begin, end).fits(node.type) ? Range{0, std::max(max_trip_count(id) - 1, 0.0)} : Range();
    }
    case Kind::convert: {
      const DType from = definition.nodes[node.operands[0]].type;
      if (from == DType::boolean) return {0, 1};
      if (is_floating(from) || static_cast<DType>(node.number) != node.type) return {};
      const Range range = of_node(node.operands[0]);
      return promote_types(from, node.type) != from || range.fits(node.type) ? range : Range();
    }
    case Kind::apply: return derive_application(node);
    default: return {};
  }
}

Range Ranges::derive_application(const Node& node) {
  const auto operand = [&](int i) { return of_node(node.operands[i]); };
  const auto unless_wrapped = [&](const Range& range) { return range.fits(node.type) ? range : Range(); };
  switch (node.fn) {
    case Fn::minimum: return least(operand(0), operand(1));
    case Fn::maximum: return greatest(operand(0), operand(1));
    case Fn::clamp: return least(greatest(operand(0), operand(1)), operand(2));
    case Fn::where: return either(operand(1), operand(2));
    // The absolute value of the smallest integer wraps.
    case Fn::abs: return unless_wrapped({0, magnitude(operand(0))});
    case Fn::floor_divide:
    case Fn::trunc_divide:
      return unless_wrapped(quotient(operand(0), operand(1), node.fn == Fn::floor_divide));
    case Fn::fmod:
    case Fn::remainder: {
      const Range divisor = operand(1);
      if (divisor.low < 1) return {};
      return {node.fn == Fn::remainder || operand(0).low >= 0 ? 0 : 1 - divisor.high, divisor.high - 1};
    }
    case Fn::shift_right: return either(operand(0), {0, 0});
    case Fn::bitwise_and:
      for (const Range& mask : {operand(1), operand(0)}) {
        if (mask.low >= 0) return {0, mask.high};
      }
      return {};
    default: return {};
  }
}

}  // namespace kiln::detail::kernel
