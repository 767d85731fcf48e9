#include "fusion/providers/nest_program.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "codegen/lower_nest.hpp"
#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "fusion/group_run.hpp"
#include "fusion/providers/partition.hpp"

namespace kiln::detail::fusion {
namespace {

using Role = Rows::Role;

SmallVector<const TensorSpec*, 3> input_specs(const Group& group, const Group::Node& node) {
  SmallVector<const TensorSpec*, 3> specs;
  for (const std::size_t input : node.inputs) specs.push_back(&group.values[input].spec);
  return specs;
}

/// Builds the nest of one part, from its outputs back to values that are in memory, and adds it to a launch.
class PartEmitter {
 public:
  PartEmitter(const Partition& partition, const Partition::Part& part, NestProgram::Launch& launch)
      : partition_(partition), group_(partition.group), rows_(partition.rows), part_(part), launch_(launch) {}

  void emit() {
    for (const std::size_t output : part_.outputs) {
      builder_.output(value(output, {}), group_.values[output].spec.dtype, rows_.roles[output] == Role::row);
      launch_.outputs.push_back(output);
    }
    launch_.argument_nodes.insert(launch_.argument_nodes.end(), argument_nodes_.begin(),
                                  argument_nodes_.end());
    launch_.nests->members.push_back(
        {builder_.finish(), part_.space, part_.reduces ? rows_.axes : AxisSet(), std::move(accesses_)});
  }

 private:
  ir::Expr value(std::size_t id, Chain chain) {
    // A value that follows a reduction is only ever used at its own place in the row.
    if (rows_.roles[id] != Role::before) chain.clear();
    const auto key = std::pair(id, chain);
    if (const auto known = values_.find(key); known != values_.end()) return known->second;

    const Group::Value& value = group_.values[id];
    const bool is_ours = std::ranges::count(part_.outputs, id) > 0;
    if (!value.producer || (partition_.is_stored[id] && !is_ours)) {
      launch_.inputs.push_back(id);
      return values_[key] = read(value.spec, std::nullopt, chain);
    }
    const ir::Expr computed = compute(*value.producer, chain);
    return values_[key] = computed;
  }

  ir::Expr compute(std::size_t index, const Chain& outer) {
    const Group::Node& node = group_.nodes[index];
    const Chain chain = partition_.chain_of_inputs(index, outer);
    std::vector<ir::Expr> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::size_t input : node.inputs) inputs.push_back(value(input, chain));
    if (is_view(node.call.op)) return inputs[0];

    const SmallVector<const TensorSpec*, 3> specs = input_specs(group_, node);
    const std::optional<Layout> positions = nest_index(node.call.op, specs);
    const ir::Expr position = positions ? read({positions->shape, DType::i64}, positions, chain) : ir::Expr();
    return emit_op(builder_, node.call.op, specs, {inputs, arguments(index, specs), position});
  }

  const std::vector<ir::Expr>& arguments(std::size_t node, Specs specs) {
    const auto [entry, is_new] = arguments_.try_emplace(node);
    if (is_new) {
      for (const NestArgument& argument : nest_arguments(group_.nodes[node].call.op, specs)) {
        entry->second.push_back(builder_.argument(argument.type));
      }
      if (!entry->second.empty()) argument_nodes_.push_back(node);
    }
    return entry->second;
  }

  ir::Expr read(const TensorSpec& spec, const std::optional<Layout>& index, const Chain& chain) {
    FusedNests::Access& access = accesses_.emplace_back(FusedNests::Access{index, {}});
    Shape seen = spec.shape;
    for (const std::size_t link : chain) {
      const ops::Call& call = group_.nodes[link].call;
      access.views.push_back(partition_.view_of(link));
      if (std::holds_alternative<ops::Slice>(call.op)) launch_.argument_nodes.push_back(link);
      seen = is_view(call.op) ? call.results[0].shape : rows_.row_shape;
    }
    return builder_.input(
        {spec.dtype, index.has_value(), part_.reduces && broadcasts_to(seen, rows_.row_shape)});
  }

  const Partition& partition_;
  const Group& group_;
  const Rows& rows_;
  const Partition::Part& part_;
  NestProgram::Launch& launch_;

  ir::NestBuilder builder_;
  std::map<std::pair<std::size_t, Chain>, ir::Expr> values_;
  std::map<std::size_t, std::vector<ir::Expr>> arguments_;
  std::vector<std::size_t> argument_nodes_;
  std::vector<FusedNests::Access> accesses_;
};

}  // namespace

NestProgram::NestProgram(const Group& group) {
  const Partition partition(group);
  const Partition::Part* previous = nullptr;
  for (const Partition::Part& part : partition.parts) {
    if (previous == nullptr || previous->depth != part.depth || previous->reduces || part.reduces)
      launches_.emplace_back();
    PartEmitter(partition, part, launches_.back()).emit();
    previous = &part;
  }

  views_ = partition.views;
  std::vector<bool> is_used_later(group.values.size());
  for (const std::size_t view : views_) is_used_later[group.nodes[view].inputs[0]] = true;
  for (std::size_t index = launches_.size(); index-- > 0;) {
    Launch& launch = launches_[index];
    launch.is_last_use.resize(launch.inputs.size());
    for (std::size_t i = launch.inputs.size(); i-- > 0;) {
      launch.is_last_use[i] = !is_used_later[launch.inputs[i]];
      is_used_later[launch.inputs[i]] = true;
    }
  }
}

void NestProgram::run(GroupRun& run) const {
  const Group& group = run.group();
  for (const Launch& launch : launches_) {
    ops::Call call{Fused{launch.nests, {}}, {}};
    auto& words = std::get<Fused>(call.op).arguments;
    for (const std::size_t node : launch.argument_nodes) {
      const ops::Op& op = run.call(node).op;
      if (const auto* slice = std::get_if<ops::Slice>(&op)) {
        words.push_back(static_cast<ir::Word>(slice->start));
        continue;
      }
      for (const NestArgument& argument : nest_arguments(op, input_specs(group, group.nodes[node])))
        words.push_back(argument.word);
    }
    for (const std::size_t output : launch.outputs) call.results.push_back(group.values[output].spec);
    run.run_below(call, launch.inputs, launch.is_last_use, launch.outputs);
  }
  for (const std::size_t view : views_) run.run_unfused(view);
}

std::string NestProgram::describe() const {
  std::string text;
  for (std::size_t i = 0; i < launches_.size(); ++i) {
    for (const FusedNests::Member& member : launches_[i].nests->members) {
      text += fmt::format("launch {}: nest over {}", i, member.space);
      if (member.nest->reduces)
        text += fmt::format(", reduced to {}", collapse_axes(member.space, member.reduced));
      text.append("\n").append(to_string(*member.nest));
    }
  }
  return text;
}

}  // namespace kiln::detail::fusion
