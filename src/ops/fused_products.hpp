#pragma once

#include <cstdint>
#include <vector>

#include "ir/nest.hpp"

namespace kiln::detail {

/// Products of the same few rows with several weights, for one launch. A nest computes the rows, and others
/// take the sums. Every operand of a nest is seen as a matrix of its last axis and the rest, which broadcasts
/// to the nest's.
///
/// The op's inputs are those of the prologue, and then for each segment its weights' parts and its epilogue's
/// operands. Its arguments and its results follow the same order.
struct FusedProducts {
  /// One or two weights with equally many columns.
  struct Segment {
    int weights = 1;
    /// A nest over [rows, columns] that does not reduce. Its first inputs stand for the weights' f32 sums.
    ir::NestRef epilogue;

    friend bool operator==(const Segment&, const Segment&) = default;
  };

  /// How each weight is stored.
  struct Form {
    /// With 0 a weight is one matrix [depth, columns]. Otherwise it has the parts of `ops::GroupedMatmul`.
    int bits = 0;
    int parts = 1;

    friend bool operator==(const Form&, const Form&) = default;
  };

  std::int64_t rows = 1;
  std::int64_t depth = 0;
  Form form;
  /// A nest over [rows, depth] with one output. It may reduce along the depth.
  ir::NestRef prologue;
  std::vector<Segment> segments;

  friend bool operator==(const FusedProducts&, const FusedProducts&) = default;
};

}  // namespace kiln::detail
