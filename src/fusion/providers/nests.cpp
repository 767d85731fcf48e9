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

/// Whether each connected part of the group suits one kernel.
bool parts_fit(const Group& group, const std::vector<std::size_t>& components) {
  if (!draws_at_most_once(group)) return false;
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

int launches_saved(const Group& group) {
  return static_cast<int>(std::ranges::count_if(
             group.nodes, [](const Group::Node& node) { return !is_view(node.call.op); })) -
         1;
}

struct Elementwise {
  using Program = NestProgram;
  static constexpr const char* name = "elementwise";

  static bool handles(const ops::Op& op) { return is_cheap(op); }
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

struct Batch {
  using Program = NestProgram;
  static constexpr const char* name = "batch";

  static bool handles(const ops::Op& op) { return is_cheap(op); }

  /// After its first op the group grows only by whole updates: a value read later may fuse with its reader.
  static bool accept(const Group& group) {
    const auto is_small = [](const Group::Value& value) {
      return value.spec.shape.numel() <= most_batched_elements;
    };
    const auto is_read_later = [](const Group::Value& value) {
      return value.producer && value.later_reads > 0;
    };
    if (group.nodes.size() > 1 && std::ranges::any_of(group.values, is_read_later)) return false;
    return std::ranges::all_of(group.values, is_small) && parts_fit(group, components_of(group));
  }

  static int score(const Group& group) {
    return is_connected(components_of(group)) ? 0 : launches_saved(group);
  }
};

}  // namespace

std::shared_ptr<Provider> elementwise_provider() { return std::make_shared<CompiledProvider<Elementwise>>(); }

std::shared_ptr<Provider> reduce_provider() { return std::make_shared<CompiledProvider<Reduce>>(); }

std::shared_ptr<Provider> batch_provider() { return std::make_shared<CompiledProvider<Batch>>(); }

}  // namespace kiln::detail::fusion

namespace kiln::detail {

std::vector<std::shared_ptr<kiln::fusion::Provider>> engine_fusion_providers() {
  return {fusion::elementwise_provider(), fusion::reduce_provider(), fusion::matmul_provider(),
          fusion::batch_provider()};
}

}  // namespace kiln::detail
