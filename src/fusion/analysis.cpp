#include "fusion/analysis.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/lower_nest.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail::fusion {
namespace {

using Role = Rows::Role;

Shape without_ones(const Shape& shape) {
  Shape sizes;
  for (const std::int64_t size : shape) {
    if (size != 1) sizes.push_back(size);
  }
  return sizes;
}

std::optional<Role> role_of_reduction(Rows& rows, const Shape& space, AxisSet axes) {
  if (!rows.reduces) {
    // With rows of one element, a row's shape and the space could not be told apart.
    if (count_along(space, axes) <= 1) return std::nullopt;
    rows.reduces = true;
    rows.space = space;
    rows.axes = axes;
    rows.row_shape = collapse_axes(space, axes);
  }
  return space == rows.space && collapse_axes(space, axes) == rows.row_shape ? std::optional(Role::row)
                                                                             : std::nullopt;
}

std::optional<Role> role_of(const Group& group, const Group::Node& node, Rows& rows) {
  const ops::Op& op = node.call.op;
  if (const auto* reduce = std::get_if<ops::Reduce>(&op)) {
    return role_of_reduction(rows, group.values[node.inputs[0]].spec.shape, reduce->axes);
  }
  const auto is_before = [&](std::size_t input) { return rows.roles[input] == Role::before; };
  if (std::ranges::all_of(node.inputs, is_before)) return Role::before;

  const Shape& shape = node.call.results[0].shape;
  const bool is_map = std::holds_alternative<ops::Map>(op);
  if ((is_map || std::holds_alternative<ops::Reshape>(op)) &&
      without_ones(shape) == without_ones(rows.row_shape))
    return Role::row;

  const auto stays_in_row = [&](std::size_t input) {
    return rows.roles[input] != Role::row || rows.is_aligned(group.values[input].spec.shape);
  };
  const bool broadcasts = is_map || std::holds_alternative<ops::Expand>(op);
  if (broadcasts && shape == rows.space && std::ranges::all_of(node.inputs, stays_in_row)) return Role::point;
  return std::nullopt;
}

}  // namespace

bool fits_in_nest(const ops::Op& op) {
  return std::visit([]<class T>(const T&) { return NestOp<T> || ViewOp<T> || std::same_as<T, ops::Gather>; },
                    op);
}

bool is_cheap(const ops::Op& op) { return fits_in_nest(op) && !std::holds_alternative<ops::Reduce>(op); }

bool ends_nest(const ops::Call& call, std::size_t input_count) {
  // Each part waits for the last one, with its inputs in memory.
  constexpr std::size_t most_parts = 8;
  if (std::holds_alternative<ops::Concat>(call.op)) return input_count <= most_parts;
  return std::holds_alternative<ops::ScatterAdd>(call.op) && call.results[0].dtype == DType::f32;
}

std::vector<std::size_t> components_of(const Group& group) {
  std::vector<std::size_t> parent(group.nodes.size());
  std::iota(parent.begin(), parent.end(), std::size_t{0});
  const auto root = [&](std::size_t node) {
    while (parent[node] != node) node = parent[node] = parent[parent[node]];
    return node;
  };

  std::vector<std::optional<std::size_t>> first_user(group.values.size());
  for (std::size_t node = 0; node < group.nodes.size(); ++node) {
    for (const std::size_t input : group.nodes[node].inputs) {
      const Group::Value& value = group.values[input];
      if (!value.producer && value.spec.shape.numel() == 1) continue;
      if (!first_user[input]) first_user[input] = value.producer.value_or(node);
      const std::size_t mine = root(node);
      const std::size_t other = root(*first_user[input]);
      parent[std::max(mine, other)] = std::min(mine, other);
    }
  }
  for (std::size_t node = 0; node < parent.size(); ++node) parent[node] = root(node);
  return parent;
}

bool Rows::is_aligned(const Shape& shape) const {
  return shape.numel() == row_shape.numel() && broadcasts_to(shape, row_shape);
}

std::optional<Rows> rows_of(const Group& group) {
  Rows rows;
  rows.roles.assign(group.values.size(), Role::before);
  for (const Group::Node& node : group.nodes) {
    const std::optional<Role> role = role_of(group, node, rows);
    if (!role) return std::nullopt;
    rows.roles[node.results[0]] = *role;
  }
  return rows;
}

}  // namespace kiln::detail::fusion
