#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "fusion/work.hpp"
#include "ops/shape_rules.hpp"

// What the planner and the built-in fusers need to know about ops and groups.
namespace kiln::detail::fusion {

/// Whether the op is element-wise, a creation op, a gather, a reduction or a view.
bool fits_in_nest(const ops::Op& op);

/// Whether the op costs next to nothing inside another op's nest: it `fits_in_nest` and is no reduction.
bool is_cheap(const ops::Op& op);

/// Whether a nest can store its values as the op would, though nothing in the nest can read the op's result:
/// a concatenation of a few parts, or an f32 `ScatterAdd`.
bool ends_nest(const ops::Call& call, std::size_t input_count);

/// Whether the call is a cast to a half type.
inline bool casts_down(const ops::Call& call) {
  const auto* const map = std::get_if<ops::Map>(&call.op);
  return map != nullptr && map->fn == ops::Fn::copy && is_half(call.results[0].dtype);
}

/// Whether the op's first input is a table, which a nest can only find in memory.
inline bool has_table(const ops::Op& op) {
  return std::holds_alternative<ops::Gather>(op) || std::holds_alternative<ops::ScatterAdd>(op);
}

/// For each node, the first node of its connected component. Nodes are connected by the values that they
/// share, except for inputs of one element, such as a learning rate.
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
  /// `space` with size 1 along the reduced axes.
  Shape row_shape;
  /// Indexed by value.
  std::vector<Role> roles;

  /// Whether `shape` broadcasts to the space row by row.
  bool is_aligned(const Shape& shape) const;
};

/// Empty if the reductions differ in their rows, or if a node uses a reduced value outside its own row.
std::optional<Rows> rows_of(const Group& group);

}  // namespace kiln::detail::fusion
