#include "fusion/providers/nest_outline.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "codegen/lower_nest.hpp"
#include "core/shape_math.hpp"
#include "ir/nest_builder.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail::fusion {
namespace {

using Role = Rows::Role;

class PartEmitter {
 public:
  PartEmitter(const Partition& partition, const Partition::Part& part, LaunchOutline& launch)
      : partition_(partition), group_(partition.group), rows_(partition.rows), part_(part), launch_(launch) {}

  NestOutline emit() && {
    for (const Partition::Output& output : part_.outputs) store(output);
    launch_.inputs.insert(launch_.inputs.end(), tables_.begin(), tables_.end());
    launch_.argument_nodes.insert(launch_.argument_nodes.end(), argument_nodes_.begin(),
                                  argument_nodes_.end());
    outline_.nest = builder_.finish();
    return std::move(outline_);
  }

 private:
  void store(const Partition::Output& output) {
    const auto result =
        static_cast<std::size_t>(std::ranges::find(launch_.outputs, output.value) - launch_.outputs.begin());
    if (result == launch_.outputs.size()) launch_.outputs.push_back(output.value);

    const Group::Value& stored = group_.values[output.value];
    const Group::Node& node = group_.nodes[*stored.producer];
    if (std::holds_alternative<ops::ScatterAdd>(node.call.op)) return scatter(*stored.producer, result);
    const std::size_t source =
        std::holds_alternative<ops::Concat>(node.call.op) ? node.inputs[output.input] : output.value;
    builder_.output(value(source, {}), stored.spec.dtype, rows_.roles[output.value] == Role::row);
    outline_.outputs.push_back({source, result, *stored.producer, output.input});
  }

  /// Emits a scatter, after those that lead to its table.
  void scatter(std::size_t index, std::size_t result) {
    const std::vector<std::size_t>& inputs = group_.nodes[index].inputs;
    if (const std::optional<std::size_t> earlier = group_.values[inputs[0]].producer) {
      scatter(*earlier, result);
    } else {
      tables_.push_back(inputs[0]);
    }
    const ir::Expr position = value(inputs[1], {});
    builder_.scatter(value(inputs[2], {}), position);
    outline_.outputs.push_back({inputs[1], result, index});
  }

  ir::Expr value(std::size_t id, Chain chain) {
    // A value that follows a reduction is only ever used at its own place in the row.
    if (rows_.roles[id] != Role::before) chain.clear();
    const auto key = std::pair(id, chain);
    if (const auto known = values_.find(key); known != values_.end()) return known->second;

    const Group::Value& value = group_.values[id];
    const bool is_ours = std::ranges::count(part_.outputs, id, &Partition::Output::value) > 0;
    if (!value.producer || (partition_.is_stored[id] && !is_ours)) {
      launch_.inputs.push_back(id);
      return values_[key] = builder_.input(declare(value.spec, {chain}));
    }
    const ir::Expr computed = compute(*value.producer, chain);
    return values_[key] = computed;
  }

  ir::Expr compute(std::size_t index, const Chain& outer) {
    const Group::Node& node = group_.nodes[index];
    const Chain chain = partition_.chain_of_inputs(index, outer);
    if (std::holds_alternative<ops::Gather>(node.call.op)) {
      const ir::Expr position = value(node.inputs[1], chain);
      launch_.inputs.push_back(node.inputs[0]);
      return builder_.gather(declare(node.call.results[0], {chain, index}), position);
    }
    std::vector<ir::Expr> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::size_t input : node.inputs) inputs.push_back(value(input, chain));
    if (is_view(node.call.op)) return inputs[0];

    const SmallVector<const TensorSpec*, 3> specs = input_specs(group_, node);
    ir::Expr position;
    if (const std::optional<Layout> positions = nest_index(node.call.op, specs)) {
      ir::Nest::Input input = declare({positions->shape, DType::i64}, {chain, index});
      input.is_index = true;
      position = builder_.input(input);
    }
    return emit_op(builder_, node.call.op, specs, {inputs, arguments(index, specs), position});
  }

  const std::vector<ir::Expr>& arguments(std::size_t node, Specs specs) {
    const auto [entry, is_new] = arguments_.try_emplace(node);
    if (is_new) {
      for (const NestArgument& argument : nest_arguments(group_.nodes[node].call.op, specs))
        entry->second.push_back(builder_.argument(argument.type));
      if (!entry->second.empty()) argument_nodes_.push_back(node);
    }
    return entry->second;
  }

  /// Notes how the nest's next input is read.
  ir::Nest::Input declare(const TensorSpec& spec, NestOutline::Input input) {
    Shape seen = spec.shape;
    for (const std::size_t link : input.chain) {
      const ops::Call& call = group_.nodes[link].call;
      if (std::holds_alternative<ops::Slice>(call.op)) launch_.argument_nodes.push_back(link);
      seen = is_view(call.op) ? call.results[0].shape : rows_.row_shape;
    }
    outline_.inputs.push_back(std::move(input));
    return {.dtype = spec.dtype, .per_row = part_.reduces && broadcasts_to(seen, rows_.row_shape)};
  }

  const Partition& partition_;
  const Group& group_;
  const Rows& rows_;
  const Partition::Part& part_;
  LaunchOutline& launch_;
  NestOutline outline_;
  ir::NestBuilder builder_;
  std::map<std::pair<std::size_t, Chain>, ir::Expr> values_;
  std::map<std::size_t, std::vector<ir::Expr>> arguments_;
  std::vector<std::size_t> argument_nodes_;
  /// The values that scatters start from.
  std::vector<std::size_t> tables_;
};

FusedNests::Access access_of(const Group& group, const Rows& rows, const NestOutline::Input& input) {
  FusedNests::Access access;
  access.views.reserve(input.chain.size());
  for (const std::size_t link : input.chain) access.views.push_back(view_of(group, rows, link));
  if (!input.node) return access;
  const Group::Node& node = group.nodes[*input.node];
  if (const auto* const gather = std::get_if<ops::Gather>(&node.call.op)) {
    access.lookup = {gather->axis, node.call.results[0].shape[gather->axis], gather->caller,
                     gather->complaint};
  } else {
    access.index = nest_index(node.call.op, input_specs(group, node));
  }
  return access;
}

FusedNests::Store store_of(const Group& group, const NestOutline::Output& output, const Shape& space) {
  FusedNests::Store store{output.result};
  const Group::Node& node = group.nodes[output.node];
  if (const auto* const scatter = std::get_if<ops::ScatterAdd>(&node.call.op)) {
    store.lookup = {scatter->axis, space[scatter->axis], scatter->caller};
  } else if (const auto* const concat = std::get_if<ops::Concat>(&node.call.op)) {
    store.part = {concat->axis, 0, space[concat->axis]};
    for (const std::size_t before : std::span(node.inputs).first(output.part))
      store.part->start += group.values[before].spec.shape[concat->axis];
  }
  return store;
}

}  // namespace

std::optional<FusedNests::Member> NestOutline::with_sizes(const Group& group, const Rows& rows) const {
  const Shape& space = nest->reduces ? rows.space : group.values[outputs[0].shaped_like].spec.shape;
  FusedNests::Member member{nest, space, nest->reduces ? rows.axes : AxisSet(), {}, {}};
  member.inputs.reserve(inputs.size());
  for (const Input& input : inputs) {
    if (input.node && !input.chain.empty() && !can_recompute(group, rows, *input.node, input.chain))
      return std::nullopt;
    member.inputs.push_back(access_of(group, rows, input));
  }
  member.outputs.reserve(outputs.size());
  for (const Output& output : outputs) {
    if (rows.roles[output.shaped_like] != Role::row && group.values[output.shaped_like].spec.shape != space)
      return std::nullopt;
    member.outputs.push_back(store_of(group, output, space));
  }
  return member;
}

void LaunchOutline::add(const Partition& partition, const Partition::Part& part) {
  nests.push_back(PartEmitter(partition, part, *this).emit());
}

SmallVector<const TensorSpec*, 3> input_specs(const Group& group, const Group::Node& node) {
  SmallVector<const TensorSpec*, 3> specs;
  for (const std::size_t input : node.inputs) specs.push_back(&group.values[input].spec);
  return specs;
}

}  // namespace kiln::detail::fusion
