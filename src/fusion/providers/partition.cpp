#include "fusion/providers/partition.hpp"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

namespace kiln::detail::fusion {
namespace {

using Role = Rows::Role;

/// A value with more distinct `Use`s than this is stored. Without a bound, each repetition of
/// `x + transpose(x)` would double the nest.
constexpr std::size_t most_recomputations = 4;

/// Whether the op calls a transcendental function.
bool is_costly(const ops::Op& op) {
  const auto* const map = std::get_if<ops::Map>(&op);
  if (map == nullptr || !is_floating(map->dtype)) return false;
  return std::ranges::any_of(
      std::array{"exp", "log", "pow", "sin", "cos", "tan", "erf"},
      [&](const char* name) { return ir::info(map->fn).real_formula.find(name) != std::string_view::npos; });
}

/// For each value, whether computing it from the group's inputs takes a transcendental function.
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

FusedNests::View Partition::view_of(std::size_t link) const {
  const Group::Node& node = group.nodes[link];
  if (is_view(node.call.op)) return {group.values[node.inputs[0]].spec.shape, node.call.op};
  return {node.call.results[0].shape, ops::Reshape{rows.row_shape}};
}

/// A reshape that merges a broadcast axis with another cannot be pushed down to the operand without a copy.
bool Partition::can_recompute(std::size_t node, const Chain& chain) const {
  const auto is_viewable = [&](std::size_t value) {
    std::optional<Layout> layout = Layout::dense(group.values[value].spec.shape);
    for (auto link = chain.begin(); layout && link != chain.end(); ++link) {
      const FusedNests::View view = view_of(*link);
      layout = view_layout(view.op, layout->expanded(view.shape));
    }
    return layout.has_value();
  };
  return is_viewable(group.nodes[node].results[0]) &&
         std::ranges::all_of(group.nodes[node].inputs, is_viewable);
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
    if (is_view(node.call.op)) {
      if (must_exist[result]) views.insert(views.begin(), index);
      if (must_exist[result]) must_exist[node.inputs[0]] = true;
    } else if (rows.roles[result] != Role::before) {
      is_stored[result] = must_exist[result];
      own = {{rows.space, {}}};
    } else {
      const auto suits = [&](const Use& use) {
        return can_recompute(index, use.chain) &&
               !(costly[result] && is_much_repeated(node.call.results[0].shape, use.space));
      };
      is_stored[result] =
          must_exist[result] || own.size() > most_recomputations || !std::ranges::all_of(own, suits);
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
      const bool is_direct = is_pointwise && group.values[input].spec.shape == space;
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

void Partition::form_parts() {
  const std::vector<int> depth = depths(std::vector<int>(group.values.size()));
  const std::vector<std::size_t> components = components_of(group);
  for (std::size_t value = 0; value < group.values.size(); ++value) {
    if (!is_stored[value]) continue;
    const bool reduces = rows.roles[value] != Role::before;
    const Shape& space = reduces ? rows.space : group.values[value].spec.shape;
    const std::size_t component = components[*group.values[value].producer];

    auto part = std::ranges::find_if(parts, [&](const Part& each) {
      return each.depth == depth[value] && each.space == space && each.component == component;
    });
    if (part == parts.end()) part = parts.insert(part, {depth[value], component, space, false, {}});
    part->reduces = part->reduces || reduces;
    part->outputs.push_back(value);
  }
  std::ranges::sort(parts, {},
                    [](const Part& part) { return std::tuple(part.depth, part.reduces, part.outputs[0]); });
}

/// Merges a part into a deeper one over the same space if that delays nothing else. An optimizer's moments
/// thus join the parameter's nest, which waits for the step count, and are not stored and read back.
void Partition::delay_parts() {
  std::vector<int> depth(group.values.size());
  for (const Part& part : parts) {
    for (const std::size_t output : part.outputs) depth[output] = part.depth;
  }
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    const auto deeper = std::find_if(part + 1, parts.end(), [&](const Part& other) {
      return other.space == part->space && other.component == part->component;
    });
    if (part->reduces || deeper == parts.end()) continue;
    std::vector<int> wanted = depth;
    for (const std::size_t output : part->outputs) wanted[output] = deeper->depth;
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
