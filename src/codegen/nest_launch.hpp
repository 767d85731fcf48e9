#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/nest.hpp"
#include "kiln/core/shape.hpp"
#include "kiln/core/small_vector.hpp"

namespace kiln::detail {

/// A nest with its sizes, addresses and scalars, and its axes sorted and merged as far as the strides allow.
///
/// The kept axes come first and then the reduced ones, each from the largest stride to the smallest. There is
/// at least one kept axis, and at least one reduced axis exactly if the nest reduces. Sizes are positive,
/// except that a row may be empty.
struct NestLaunch {
  /// Room for a tensor's axes, a placeholder for an empty group, and an axis from splitting a long row.
  static constexpr int max_axes = max_rank + 2;
  using PerAxis = std::array<std::int64_t, max_axes>;

  struct Operand {
    /// Leaves the strides unset: clearing them all would show in the cost of a small op.
    explicit Operand(std::byte* address, std::int64_t first_index = 0) : data(address), start(first_index) {}

    /// Moves the first point by `steps` along `axis`.
    void advance(int axis, std::int64_t steps, DType dtype) {
      if (data == nullptr) {
        start += steps * strides[axis];
      } else {
        data += steps * strides[axis] * static_cast<std::int64_t>(size_of(dtype));
      }
    }

    /// The device address of the first element. Null for an index.
    std::byte* data;
    /// An index's value at the first point.
    std::int64_t start;
    /// In elements, never negative. Entries past `rank` are unset.
    PerAxis strides;

    /// The axis of a table along which indices select. It is unset for other operands.
    struct {
      std::int64_t size;
      std::int64_t stride;
      /// Two i64 on the device, to which a launch writes 1 and an index that is out of range.
      std::byte* report;
    } indexed;
  };

  const ir::Nest* nest = nullptr;
  int rank = 0;
  int kept_rank = 0;
  PerAxis sizes;
  /// Whether the innermost axis in memory is a kept axis rather than a reduced one, so that adjacent lanes
  /// should take adjacent rows. True if the nest does not reduce.
  bool by_columns = true;
  /// The nest's inputs, then its outputs.
  SmallVector<Operand, 6> operands;
  std::span<const ir::Word> arguments;

  std::int64_t rows() const { return product(0, kept_rank); }
  std::int64_t row_length() const { return product(kept_rank, rank); }
  /// The innermost axis in memory.
  int inner_axis() const { return (by_columns ? kept_rank : rank) - 1; }

 private:
  std::int64_t product(int first, int last) const {
    std::int64_t count = 1;
    for (int axis = first; axis < last; ++axis) count *= sizes[axis];
    return count;
  }
};

}  // namespace kiln::detail
