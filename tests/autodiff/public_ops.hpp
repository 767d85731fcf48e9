#pragma once

#include <string>
#include <vector>

#include "kiln/kiln.hpp"

// One call of each public op, for the tests that walk them all.
namespace kiln::test {

struct OpCall {
  /// As it is declared. Several calls may have one name.
  std::string name;
  /// Of the real inputs, whose elements lie between 0.1 and 0.9.
  std::vector<Shape> shapes;
  Tensor<> (*call)(const std::vector<Tensor<>>&);
};

/// Each result depends on all of its inputs.
const std::vector<OpCall>& differentiable_ops();

/// The same for the functions outside kiln/tensor.
const std::vector<OpCall>& differentiable_extras();

/// The ops that take a real tensor and return one without a history.
const std::vector<OpCall>& ops_without_gradients();

/// The names of the ops that take no real tensor.
const std::vector<std::string>& ops_without_real_inputs();

}  // namespace kiln::test

// NOLINTBEGIN(bugprone-macro-parentheses): the rest are shapes.
#define OP(name, expression, ...) \
  {name, {__VA_ARGS__}, [](const std::vector<Tensor<>>& x) -> Tensor<> { return (expression); }}
// NOLINTEND(bugprone-macro-parentheses)
