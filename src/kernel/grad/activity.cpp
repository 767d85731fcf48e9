#include "kernel/grad/reverse.hpp"

#include <map>
#include <set>

namespace kiln::detail::kernel {
namespace {

using Kind = Node::Kind;

/// The data-flow graph. Its vertices are the nodes, followed by the buffers.
class Flow {
 public:
  Flow(const Definition& definition, Paths paths)
      : definition_(definition),
        paths_(paths),
        targets_(definition.nodes.size() + definition.buffers.size()),
        sources_(targets_.size()) {
    Held held;
    follow(definition.body, held);
  }

  Id vertex_of(Id buffer) const { return static_cast<Id>(definition_.nodes.size()) + buffer; }

  std::vector<bool> reach(std::span<const Id> buffers, bool is_forward) const {
    std::vector<bool> is_reached(targets_.size());
    std::vector<Id> pending;
    for (const Id buffer : buffers) pending.push_back(vertex_of(buffer));
    while (!pending.empty()) {
      const Id vertex = pending.back();
      pending.pop_back();
      if (is_reached[vertex]) continue;
      is_reached[vertex] = true;
      const std::set<Id>& next = (is_forward ? targets_ : sources_)[vertex];
      pending.insert(pending.end(), next.begin(), next.end());
    }
    return is_reached;
  }

 private:
  /// The values that each variable may hold at a point of the program.
  using Held = std::map<Id, std::set<Id>>;

  static void merge(Held& held, const Held& other) {
    for (const auto& [variable, values] : other) held[variable].insert(values.begin(), values.end());
  }

  void connect(Id from, Id to, DType type) {
    if (type == DType::boolean || (paths_ == Paths::reals && !is_floating(type))) return;
    targets_[from].insert(to);
    sources_[to].insert(from);
  }

  void follow(const Block& block, Held& held) {
    for (const Id id : block) {
      const Node& node = definition_.nodes[id];
      if (node.is_compound()) {
        follow_inside(node, held);
      } else if (node.kind == Kind::apply || node.kind == Kind::convert) {
        for (const Id operand : node.operands) connect(operand, id, node.type);
      } else if (!definition_.is_variable(node.buffer)) {
        if (node.reads()) connect(vertex_of(node.buffer), id, node.type);
        if (node.writes()) connect(node.operands.back(), vertex_of(node.buffer), node.type);
      } else if (node.writes()) {
        held[node.buffer] = {node.operands[0]};
      } else {
        for (const Id value : held[node.buffer]) connect(value, id, node.type);
      }
    }
  }

  void follow_inside(const Node& compound, Held& held) {
    Held other = held;
    follow(compound.body, other);
    follow(compound.otherwise, held);
    merge(held, other);
    if (compound.kind != Kind::loop) return;
    // A second pass adds the values that one iteration leaves for the next.
    other = held;
    follow(compound.body, other);
  }

  const Definition& definition_;
  Paths paths_;
  std::vector<std::set<Id>> targets_;
  std::vector<std::set<Id>> sources_;
};

}  // namespace

Activity find_activity(const Definition& definition, std::span<const Id> inputs, std::span<const Id> outputs,
                       Paths paths) {
  const Flow flow(definition, paths);
  const std::vector<bool> is_varied = flow.reach(inputs, true);
  const std::vector<bool> is_useful = flow.reach(outputs, false);
  Activity activity;
  for (Id vertex = 0; vertex < std::ssize(is_varied); ++vertex)
    (vertex < flow.vertex_of(0) ? activity.nodes : activity.buffers)
        .push_back(is_varied[vertex] && is_useful[vertex]);
  definition.walk(definition.body, [&](Id id, const Node& node) {
    if (activity.nodes[id] && definition.is_variable(node.buffer)) activity.buffers[node.buffer] = true;
  });
  return activity;
}

}  // namespace kiln::detail::kernel
