#include "fusion/providers/partition.hpp"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>
#include "core/nested_layout.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail::fusion {
namespace {

using Role = Rows::Role;

/// A value with more distinct `Use`s than this is stored. Without a bound, each repetition of
/// `x + transpose(x)` would double the nest.
constexpr std::size_t most_recomputations = 4;

/// Whether the op gathers, or calls a transcendental function.
bool is_costly(const ops::Op& op) {
  if (std::holds_alternative<ops::Gather>(op)) return true;
  const auto* const map = std::get_if<ops::Map>(&op);
  if (map == nullptr || !is_floating(map->dtype)) return false;
  return std::ranges::any_of(
      std::array{"exp", "log", "pow", "sin", "cos", "tan", "erf"},
      [&](const char* name) { return ir::info(map->fn).real_formula.find(name) != std::string_view::npos; });
}

/// For each value, whether computing it from the group's inputs takes a costly op.
std::vector<bool> costly_values(const Group& group) {
  std::vector<bool> costly(group.values.size());
  for (const Group::Node& node : group.nodes) {
    costly[node.results[0]] =
        is_costly(node.call.op) ||
        std::ranges::any_of(node.inputs, [&](std::size_t input) { return costly[input]; });
  }
  return costly;
}

/// Whether a broadcast would recompute each element so often that a separate launch costs less. A single
/// element is computed only once in any case.
bool is_much_repeated(const Shape& value, const Shape& space) {
  return value.numel() > 1 && space.numel() >= std::max<std::int64_t>(1 << 16, 8 * value.numel());
}

/// Whether the node gathers a few elements of a tensor that other nodes read whole. In their nest it would
/// keep them from writing over that tensor.
bool samples_an_operand(const Group& group, const Group::Node& node) {
  if (!std::holds_alternative<ops::Gather>(node.call.op)) return false;
  const std::size_t table = node.inputs[0];
  const auto reads_whole = [&](const Group::Node& other) {
    return !has_table(other.call.op) && std::ranges::count(other.inputs, table) > 0;
  };
  return is_much_repeated(node.call.results[0].shape, group.values[table].spec.shape) &&
         std::ranges::any_of(group.nodes, reads_whole);
}

/// One use of a value: by a nest over `space`, through the views in `chain`.
struct Use {
  Shape space;
  Chain chain;

  friend bool operator==(const Use&, const Use&) = default;
};

}  // namespace

Partition::Partition(const Group& fused)
    : group(fused), rows(*rows_of(fused)), is_stored(fused.values.size()) {
  choose_stored_values();
  form_parts();
  delay_parts();
}

Chain Partition::chain_of_inputs(std::size_t node, const Chain& outer) const {
  const ops::Call& call = group.nodes[node].call;
  const Role role = rows.roles[group.nodes[node].results[0]];
  if (role != Role::before)
    return role == Role::point || rows.is_aligned(call.results[0].shape) ? Chain() : Chain{node};
  if (!is_view(call.op)) return outer;
  Chain chain{node};
  chain.insert(chain.end(), outer.begin(), outer.end());
  return chain;
}

FusedNests::View view_of(const Group& group, const Rows& rows, std::size_t link) {
  const Group::Node& node = group.nodes[link];
  if (is_view(node.call.op)) return {group.values[node.inputs[0]].spec.shape, node.call.op};
  return {node.call.results[0].shape, ops::Reshape{rows.row_shape}};
}

/// Not every view can be pushed down to the operands. Only a tensor in memory can be copied if its strides
/// turn out not to suit, so positions and the lines of a table must need no nested layout.
bool can_recompute(const Group& group, const Rows& rows, std::size_t index, const Chain& chain) {
  const auto is_viewable = [&](NestedLayout layout, bool must_be_flat) {
    return std::ranges::all_of(chain, [&](std::size_t link) {
      const FusedNests::View view = view_of(group, rows, link);
      layout.expand(view.shape);
      // A slice's start is not known yet, and one from the middle of a nested axis would need a copy.
      const bool is_whole = !std::holds_alternative<ops::Slice>(view.op) || layout.flat();
      return is_whole && apply_view(view.op, layout, 0) && (!must_be_flat || layout.flat());
    });
  };
  const Group::Node& node = group.nodes[index];
  const Layout result = Layout::dense(node.call.results[0].shape);
  if (const auto* const gather = std::get_if<ops::Gather>(&node.call.op)) {
    // A slice of the result would leave some indices unchecked.
    const auto slices = [&](std::size_t link) {
      return std::holds_alternative<ops::Slice>(group.nodes[link].call.op);
    };
    const Layout lines{result.shape, Layout::dense(group.values[node.inputs[0]].spec.shape).strides, 0};
    return std::ranges::none_of(chain, slices) && is_viewable(NestedLayout(lines, gather->axis), true);
  }
  const auto is_operand_viewable = [&](std::size_t value) {
    return is_viewable(NestedLayout(Layout::dense(group.values[value].spec.shape)), false);
  };
  return chain.empty() ||
         (is_viewable(NestedLayout(result), !std::holds_alternative<ops::Map>(node.call.op)) &&
          std::ranges::all_of(node.inputs, is_operand_viewable));
}

void Partition::choose_stored_values() {
  std::vector<bool> must_exist;
  must_exist.reserve(group.values.size());
  for (const Group::Value& value : group.values) must_exist.push_back(value.is_output());
  std::vector<std::vector<Use>> uses(group.values.size());
  const std::vector<bool> costly = costly_values(group);

  for (std::size_t index = group.nodes.size(); index-- > 0;) {
    const Group::Node& node = group.nodes[index];
    const std::size_t result = node.results[0];
    std::vector<Use> own = std::move(uses[result]);
    if (!fits_in_nest(node.call.op)) {
      // The result of a scatter that the next one adds to is not stored in between.
      is_stored[result] = own.empty();
      for (const std::size_t input : node.inputs) {
        const Use use{group.values[input].spec.shape, {}};
        if (std::ranges::count(uses[input], use) == 0) uses[input].push_back(use);
      }
      continue;
    }
    if (is_view(node.call.op)) {
      if (must_exist[result]) views.insert(views.begin(), index);
      if (must_exist[result]) must_exist[node.inputs[0]] = true;
    } else if (rows.roles[result] != Role::before) {
      is_stored[result] = must_exist[result];
      own = {{rows.space, {}}};
    } else {
      const auto suits = [&](const Use& use) {
        const Shape& shape = node.call.results[0].shape;
        // A reducing nest computes a value that is the same along a row only once.
        const bool is_per_row = rows.reduces && use.space == rows.space && use.chain.empty() &&
                                broadcasts_to(shape, rows.row_shape);
        return can_recompute(group, rows, index, use.chain) &&
               !(costly[result] && !is_per_row && is_much_repeated(shape, use.space));
      };
      is_stored[result] = must_exist[result] || (own.empty() && checks_indices(node.call.op)) ||
                          samples_an_operand(group, node) || own.size() > most_recomputations ||
                          !std::ranges::all_of(own, suits);
      if (is_stored[result]) own = {{node.call.results[0].shape, {}}};
    }

    for (const Use& outer : own) {
      const Use use{outer.space, chain_of_inputs(index, outer.chain)};
      for (const std::size_t input : node.inputs) {
        if (std::ranges::count(uses[input], use) == 0) uses[input].push_back(use);
      }
    }
  }
}

/// For each value, the depth of the nest that computes it over its own shape. That nest can use a stored
/// value only element for element; a use through a view or a broadcast needs it in memory first. `in_place`
/// gives the minimum depth of each value.
std::vector<int> Partition::depths(std::vector<int> in_place) const {
  std::vector<int> elsewhere(group.values.size());
  int reducing = 0;
  for (const Group::Node& node : group.nodes) {
    const std::size_t result = node.results[0];
    const bool is_reduction = std::holds_alternative<ops::Reduce>(node.call.op);
    const bool is_pointwise = is_reduction || (!is_view(node.call.op) && rows.roles[result] != Role::row);
    const Shape& space = is_reduction ? rows.space : node.call.results[0].shape;
    for (const std::size_t input : node.inputs) {
      if (rows.roles[input] != Role::before) continue;
      const bool is_direct =
          !fits_in_nest(node.call.op) || (is_pointwise && group.values[input].spec.shape == space);
      in_place[result] = std::max(in_place[result], is_direct ? in_place[input] : elsewhere[input]);
      elsewhere[result] = std::max(elsewhere[result], elsewhere[input]);
    }
    if (is_stored[result]) elsewhere[result] = in_place[result] + 1;
    if (rows.roles[result] != Role::before) reducing = std::max(reducing, in_place[result]);
  }
  for (std::size_t value = 0; value < in_place.size(); ++value) {
    if (rows.roles[value] != Role::before) in_place[value] = reducing;
  }
  return in_place;
}

void Partition::add_output(const Part& wanted) {
  const auto part = std::ranges::find_if(parts, [&](const Part& each) {
    return each.depth == wanted.depth && each.space == wanted.space && each.component == wanted.component;
  });
  if (part == parts.end()) return parts.push_back(wanted);
  part->reduces = part->reduces || wanted.reduces;
  part->outputs.push_back(wanted.outputs[0]);
}

void Partition::form_parts() {
  const std::vector<int> depth = depths(std::vector<int>(group.values.size()));
  const std::vector<std::size_t> components = components_of(group);
  for (std::size_t value = 0; value < group.values.size(); ++value) {
    if (!is_stored[value]) continue;
    const std::size_t producer = *group.values[value].producer;
    const Group::Node& node = group.nodes[producer];
    const auto shape_of = [&](std::size_t input) { return group.values[node.inputs[input]].spec.shape; };
    const bool reduces = rows.roles[value] != Role::before;
    const auto add = [&](const Shape& space, std::size_t input) {
      add_output({depth[value], components[producer], space, reduces, {{value, input}}});
    };
    if (std::holds_alternative<ops::Concat>(node.call.op)) {
      for (std::size_t input = 0; input < node.inputs.size(); ++input) add(shape_of(input), input);
    } else {
      add(reduces ? rows.space : is_assembled(value) ? shape_of(1) : node.call.results[0].shape, 0);
    }
  }
  // The first part of a concatenation to be stored decides its layout, so that is the largest.
  std::ranges::sort(parts, {}, [&](const Part& part) {
    const bool assembles =
        std::ranges::any_of(part.outputs, [&](Output output) { return is_assembled(output.value); });
    return std::tuple(part.depth, part.reduces, assembles ? -part.space.numel() : 0, part.outputs[0]);
  });
}

/// Merges a part into a deeper one over the same space if that delays nothing else. An optimizer's moments
/// thus join the parameter's nest, which waits for the step count, and are not stored and read back.
void Partition::delay_parts() {
  std::vector<int> depth(group.values.size());
  for (const Part& part : parts) {
    for (const Output output : part.outputs) depth[output.value] = part.depth;
  }
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    const auto deeper = std::find_if(part + 1, parts.end(), [&](const Part& other) {
      return other.space == part->space && other.component == part->component;
    });
    const auto assembles = [&](Output output) { return is_assembled(output.value); };
    if (part->reduces || deeper == parts.end() || std::ranges::any_of(part->outputs, assembles)) continue;
    std::vector<int> wanted = depth;
    for (const Output output : part->outputs) wanted[output.value] = deeper->depth;
    const std::vector<int> found = depths(wanted);
    bool delays_others = false;
    for (std::size_t value = 0; value < found.size(); ++value)
      delays_others = delays_others || (is_stored[value] && found[value] != wanted[value]);
    if (delays_others) continue;

    depth = std::move(wanted);
    deeper->outputs.insert(deeper->outputs.end(), part->outputs.begin(), part->outputs.end());
    std::ranges::sort(deeper->outputs);
    part->outputs.clear();
  }
  std::erase_if(parts, [](const Part& part) { return part.outputs.empty(); });
}

}  // namespace kiln::detail::fusion
