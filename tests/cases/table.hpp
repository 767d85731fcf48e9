#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "cases/arguments.hpp"

namespace kiln::cases {

/// What an op returns: one tensor or several.
struct Results {
  Results(Tensor<> result) : tensors{std::move(result)} {}
  Results(Tensors results) : tensors(std::move(results)) {}

  Tensors tensors;
};

/// Calls one of Kiln's functions with a case's arguments.
using Op = std::function<Results(Arguments&)>;

/// Makes ops known by PyTorch's names. Each `*_ops.cpp` defines one of these at namespace scope.
struct Family {
  Family(std::initializer_list<std::pair<const std::string_view, Op>> ops);
};

Reduction reduction_of(Arguments& a);

/// An `Error` if no family has the op.
const Op& find_op(std::string_view name);

std::vector<std::string_view> op_names();

}  // namespace kiln::cases
