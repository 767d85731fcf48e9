#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "fusion/work.hpp"
#include "ops/shape_rules.hpp"

// What the planner and the built-in fusers need to know about ops and groups.
namespace kiln::detail::fusion {

/// Element-wise ops, creation ops, reductions and views.
bool fits_in_nest(const ops::Op& op);

/// Those of them that cost next to nothing inside another op's nest: all but reductions.
bool is_cheap(const ops::Op& op);

/// For each node, the first node of the part of the group that it is connected to. Nodes are connected by the
/// values that they share, except for inputs of one element, such as a learning rate.
std::vector<std::size_t> components_of(const Group& group);

/// How a group's values relate to the rows that it reduces.
struct Rows {
  enum class Role {
    before,  ///< It depends on no reduction.
    row,     ///< It has an element for each row, in their order.
    point,   ///< It has the shape of the space, and depends on its own row's reductions only.
  };

  bool reduces = false;
  Shape space;
  AxisSet axes;
  /// The space with size 1 along the axes.
  Shape row_shape;
  /// For each value.
  std::vector<Role> roles;

  /// Whether `shape` broadcasts to the space row by row.
  bool is_aligned(const Shape& shape) const;
};

/// Nothing if the reductions differ in their rows, or if a node uses one outside its own row.
std::optional<Rows> rows_of(const Group& group);

}  // namespace kiln::detail::fusion
