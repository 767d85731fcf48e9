#include "fusion/providers/nest_program.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "codegen/lower_nest.hpp"
#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::fusion {

NestProgram::NestProgram(const Group& group) {
  const Partition partition(group);
  const Partition::Part* previous = nullptr;
  for (const Partition::Part& part : partition.parts) {
    if (previous == nullptr || previous->depth != part.depth || previous->reduces || part.reduces)
      launches_.emplace_back();
    launches_.back().add(partition, part);
    previous = &part;
  }
  rows_ = partition.rows;
  views_ = partition.views;
  bodies_ = bodies_for(group).value();
  for (const Group::Node& node : group.nodes) {
    if (std::holds_alternative<ops::ScatterAdd>(node.call.op)) scattered_.push_back(node.results[0]);
  }

  std::vector<bool> is_used_later(group.values.size());
  for (const std::size_t view : views_) is_used_later[group.nodes[view].inputs[0]] = true;
  for (std::size_t index = launches_.size(); index-- > 0;) {
    LaunchOutline& launch = launches_[index];
    launch.is_last_use.resize(launch.inputs.size());
    for (std::size_t i = launch.inputs.size(); i-- > 0;) {
      launch.is_last_use[i] = !is_used_later[launch.inputs[i]];
      is_used_later[launch.inputs[i]] = true;
    }
  }
}

// The outline of a queue fixes which sizes are 1, so all that broadcasts did still do.
std::optional<NestProgram::Bodies> NestProgram::bodies_for(const Group& group) const {
  const std::optional<Rows> resized = rows_.reduces ? rows_of(group) : std::nullopt;
  if (rows_.reduces && (!resized || resized->roles != rows_.roles)) return std::nullopt;

  Bodies bodies;
  for (const LaunchOutline& launch : launches_) {
    auto body = std::make_shared<FusedNests>();
    for (const NestOutline& nest : launch.nests) {
      std::optional<FusedNests::Member> member = nest.with_sizes(group, resized ? *resized : rows_);
      if (!member) return std::nullopt;
      body->members.push_back(*std::move(member));
    }
    bodies.push_back(std::move(body));
  }
  return bodies;
}

void NestProgram::run(GroupRun& run) const {
  // A fused scatter adds in any order, and cannot keep a cell's last good value without copying all of it.
  const auto needs_own_launch = [&](std::size_t value) {
    return runtime::Precision::current().is_deterministic || run.updates_cell(value);
  };
  if (std::ranges::any_of(scattered_, needs_own_launch)) {
    run.complete_unfused();
  } else if (!run.is_resized()) {
    launch(run, bodies_);
  } else if (const std::optional<Bodies> bodies = bodies_for(run.group())) {
    launch(run, *bodies);
  } else {
    run.run_misfit();
  }
}

void NestProgram::launch(GroupRun& run, const Bodies& bodies) const {
  const Group& group = run.group();
  auto body = bodies.begin();
  for (const LaunchOutline& launch : launches_) {
    ops::Call call{Fused{*body++, {}}, {}};
    auto& words = std::get<Fused>(call.op).arguments;
    for (const std::size_t node : launch.argument_nodes) {
      const ops::Op& op = run.call(node).op;
      if (const auto* slice = std::get_if<ops::Slice>(&op)) {
        words.push_back(static_cast<ir::Word>(slice->start));
        continue;
      }
      // Only a reduction's arguments depend on its inputs, whose specs are seldom in the cache.
      const auto specs = std::holds_alternative<ops::Reduce>(op) ? input_specs(group, group.nodes[node])
                                                                 : SmallVector<const TensorSpec*, 3>();
      for (const NestArgument& argument : nest_arguments(op, specs)) words.push_back(argument.word);
    }
    for (const std::size_t output : launch.outputs) call.results.push_back(group.values[output].spec);
    if (&launch == &launches_.back() && launch.nests.size() == 1 &&
        run.defer(call, launch.inputs, launch.is_last_use, launch.outputs, views_))
      return;
    const auto awaits_head = [&](std::size_t value) { return run.awaits_head(value); };
    if (launch.nests.size() == 1 && std::ranges::any_of(launch.inputs, awaits_head)) {
      run.run_after_head(std::move(call), launch.inputs, launch.is_last_use, launch.outputs);
    } else {
      run.run_below(call, launch.inputs, launch.is_last_use, launch.outputs);
    }
  }
  for (const std::size_t view : views_) run.run_unfused(view);
}

std::string NestProgram::describe() const {
  std::string text;
  for (std::size_t i = 0; i < bodies_.size(); ++i) {
    for (const FusedNests::Member& member : bodies_[i]->members) {
      text += fmt::format("launch {}: nest over {}", i, member.space);
      if (member.nest->reduces)
        text += fmt::format(", reduced to {}", collapse_axes(member.space, member.reduced));
      text.append("\n").append(to_string(*member.nest));
    }
  }
  return text;
}

}  // namespace kiln::detail::fusion
