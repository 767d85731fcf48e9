#include <algorithm>

#include "fusion/analysis.hpp"
#include "fusion/providers/builtin.hpp"
#include "fusion/providers/compiled.hpp"
#include "fusion/providers/nest_program.hpp"
#include "kiln/runtime/engine_backend.hpp"

namespace kiln::detail::fusion {
namespace {

/// Past these limits a kernel runs short of registers and parameters, and gains little more.
constexpr std::size_t most_nodes = 128;
constexpr int most_tensors = 32;

/// Above this size launch overhead is negligible, so batching gains nothing.
constexpr std::int64_t most_batched_elements = std::int64_t{1} << 22;

/// All random ops are connected through the stream's offset. Fusing those of a model's initialization would
/// give a kernel that takes seconds to compile and is never reused.
bool draws_at_most_once(const Group& group) {
  return std::ranges::count_if(group.nodes, [](const Group::Node& node) {
           return std::holds_alternative<ops::Random>(node.call.op);
         }) <= 1;
}

/// Whether `scatter` adds over the same space to the result of another, which only it reads.
bool continues_scatter(const Group& group, const Group::Node& scatter) {
  const Group::Value& table = group.values[scatter.inputs[0]];
  const Group::Node& earlier = group.nodes[*table.producer];
  const auto reads = [&](const Group::Node& node) {
    return std::ranges::count(node.inputs, scatter.inputs[0]) > 0;
  };
  return std::holds_alternative<ops::ScatterAdd>(scatter.call.op) &&
         std::holds_alternative<ops::ScatterAdd>(earlier.call.op) && !table.is_output() &&
         group.values[earlier.inputs[1]].spec == group.values[scatter.inputs[1]].spec &&
         std::ranges::count_if(group.nodes, reads) == 1;
}

/// Whether the value is in memory before the group runs, or is a view of one that is.
bool is_given(const Group& group, std::size_t value) {
  const std::optional<std::size_t> producer = group.values[value].producer;
  return !producer ||
         (is_view(group.nodes[*producer].call.op) && is_given(group, group.nodes[*producer].inputs[0]));
}

/// Whether the group needs nothing in memory that its nests have yet to write there.
bool has_operands_at_hand(const Group& group, const Group::Node& node) {
  if (!fits_in_nest(node.call.op) && !ends_nest(node.call, node.inputs.size())) return false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const std::optional<std::size_t> producer = group.values[node.inputs[i]].producer;
    if (!producer) continue;
    const bool is_table = i == 0 && has_table(node.call.op);
    if (is_table ? !continues_scatter(group, node) : !fits_in_nest(group.nodes[*producer].call.op))
      return false;
  }
  // Parts that are in memory already may lie side by side, and then need no copy at all.
  return !std::holds_alternative<ops::Concat>(node.call.op) ||
         !std::ranges::all_of(node.inputs, [&](std::size_t part) { return is_given(group, part); });
}

/// Whether each connected part of the group suits one kernel.
bool parts_fit(const Group& group, const std::vector<std::size_t>& components) {
  const auto is_ready = [&](const Group::Node& node) { return has_operands_at_hand(group, node); };
  if (!draws_at_most_once(group) || !std::ranges::all_of(group.nodes, is_ready)) return false;
  std::vector<std::size_t> nodes(group.nodes.size());
  std::vector<int> tensors(group.nodes.size());
  std::vector<bool> is_counted(group.values.size());
  for (std::size_t node = 0; node < group.nodes.size(); ++node) {
    const std::size_t part = components[node];
    for (const std::vector<std::size_t>* ids : {&group.nodes[node].inputs, &group.nodes[node].results}) {
      for (const std::size_t id : *ids) {
        const Group::Value& value = group.values[id];
        if (value.spec.shape.numel() == 0) return false;
        if (!is_counted[id] && (!value.producer || value.is_output())) ++tensors[part];
        is_counted[id] = true;
      }
    }
    if (++nodes[part] > most_nodes || tensors[part] > most_tensors) return false;
  }
  return true;
}

bool is_connected(const std::vector<std::size_t>& components) { return std::ranges::max(components) == 0; }

bool fits_one_kernel(const Group& group) {
  const std::vector<std::size_t> components = components_of(group);
  return is_connected(components) && parts_fit(group, components);
}

/// Whether the node reshapes another view for an op of the group. Alone, that may take a copy.
bool may_spare_copy(const Group& group, const Group::Node& node) {
  if (!std::holds_alternative<ops::Reshape>(node.call.op) || group.values[node.results[0]].is_output())
    return false;
  const std::optional<std::size_t> source = group.values[node.inputs[0]].producer;
  return source && (std::holds_alternative<ops::Expand>(group.nodes[*source].call.op) ||
                    std::holds_alternative<ops::Permute>(group.nodes[*source].call.op));
}

int launches_saved(const Group& group) {
  const auto computing =
      std::ranges::count_if(group.nodes, [](const Group::Node& node) { return !is_view(node.call.op); });
  if (computing != 1) return static_cast<int>(computing) - 1;
  return std::ranges::any_of(group.nodes,
                             [&](const Group::Node& node) { return may_spare_copy(group, node); })
             ? 1
             : 0;
}

struct Elementwise {
  using Program = NestProgram;
  static constexpr const char* name = "elementwise";

  static bool handles(const ops::Op& op) {
    return is_cheap(op) || std::holds_alternative<ops::Concat>(op) ||
           std::holds_alternative<ops::ScatterAdd>(op);
  }
  static bool accept(const Group& group) { return fits_one_kernel(group); }
  static int score(const Group& group) { return launches_saved(group); }
};

struct Reduce {
  using Program = NestProgram;
  static constexpr const char* name = "reduce";

  static bool handles(const ops::Op& op) { return fits_in_nest(op); }
  static bool accept(const Group& group) { return fits_one_kernel(group) && rows_of(group).has_value(); }
  static int score(const Group& group) { return rows_of(group)->reduces ? launches_saved(group) : 0; }
};

/// Whether the group only casts some of its inputs down, as autocast does with weights. The results wait in
/// memory for their products, so there are about as many as the cache keeps.
bool casts_weights(const Group& group) {
  constexpr std::int64_t most_elements = std::int64_t{1} << 23;
  std::int64_t elements = 0;
  return std::ranges::all_of(group.nodes, [&](const Group::Node& node) {
    elements += node.call.results[0].shape.numel();
    return casts_down(node.call) && !group.values[node.inputs[0]].producer && elements <= most_elements;
  });
}

struct Batch {
  using Program = NestProgram;
  static constexpr const char* name = "batch";

  static bool handles(const ops::Op& op) { return is_cheap(op) && !has_table(op); }

  /// After its first op the group grows only by whole updates, or by casts of weights: any other value that
  /// is read later may fuse with its reader.
  static bool accept(const Group& group) {
    const auto is_small = [](const Group::Value& value) {
      return value.spec.shape.numel() <= most_batched_elements;
    };
    const auto is_read_later = [](const Group::Value& value) {
      return value.producer && value.later_reads > 0;
    };
    if (group.nodes.size() > 1 && std::ranges::any_of(group.values, is_read_later) && !casts_weights(group))
      return false;
    return std::ranges::all_of(group.values, is_small) && parts_fit(group, components_of(group));
  }

  static int score(const Group& group) {
    return is_connected(components_of(group)) ? 0 : launches_saved(group);
  }
};

BuiltinProvider::Traits traits_for(Bound bound, OpenEnds ends) {
  return {.recomputes = bound == Bound::by_memory,
          .follows_products = ends != OpenEnds::none,
          .leads_products = ends == OpenEnds::both};
}

}  // namespace

std::shared_ptr<Provider> elementwise_provider(Bound bound, OpenEnds ends) {
  return std::make_shared<CompiledProvider<Elementwise>>(traits_for(bound, ends));
}

std::shared_ptr<Provider> reduce_provider(Bound bound, OpenEnds ends) {
  return std::make_shared<CompiledProvider<Reduce>>(traits_for(bound, ends));
}

std::shared_ptr<Provider> batch_provider() {
  return std::make_shared<CompiledProvider<Batch>>(BuiltinProvider::Traits{.batches = true});
}

}  // namespace kiln::detail::fusion

namespace kiln::detail {

std::vector<std::shared_ptr<kiln::fusion::Provider>> engine_fusion_providers() {
  return {fusion::elementwise_provider(fusion::Bound::by_memory),
          fusion::reduce_provider(fusion::Bound::by_memory), fusion::matmul_provider(),
          fusion::batch_provider()};
}

}  // namespace kiln::detail
