#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/array.hpp"

namespace kiln::test {

/// An input of random numbers from [low, high). In an integer dtype the range is 20 times as wide.
struct Input {
  Shape shape;
  double low = -2;
  double high = 2;
  /// For indices and masks, whose dtype does not vary with the case's. Their range is taken as it is.
  std::optional<DType> dtype = {};
};

/// Hands each of an op's inputs over once, so that the op may hold the last reference.
struct Operands {
  std::vector<Tensor<>> tensors;

  /// An undefined tensor past the end, as for a bias that is left out.
  Tensor<> operator[](std::size_t i) { return i < tensors.size() ? std::move(tensors[i]) : Tensor<>(); }
};

using Arrays = std::vector<Array>;

/// The dtypes that an op takes.
enum class Takes : std::uint8_t { reals, numbers, anything, integers_and_bools };

/// The dtype of an op's result, from that of its inputs.
enum class Gives : std::uint8_t { same, real, widened_sum, boolean, position };

/// One use of an op, with its definition in plain loops.
struct Case {
  std::string name;
  std::vector<Input> inputs;
  std::function<Tensor<>(Operands&)> op;
  std::function<Array(const Arrays&)> reference;
  Takes takes = Takes::reals;
  Gives gives = Gives::same;
};

/// How many combinations of dtype and placement a case gets.
enum class Effort : std::uint8_t {
  /// f32 in every placement, and every other dtype in one.
  full,
  /// f64 and two others, for one of many similar cases.
  sample,
};

/// Runs the cases on the default device. Results are compared with the reference, f64 gradients with the
/// reference's finite differences, and other gradients with those in f64. A device that must compile its
/// kernels gets fewer combinations, which change from case to case.
void check(const std::vector<Case>& cases, Effort effort = Effort::full);

}  // namespace kiln::test
