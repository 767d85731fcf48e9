#include <utility>

#include "kernel/checked.hpp"

namespace kiln::detail::kernel {
namespace {

class Liveness {
 public:
  explicit Liveness(const Definition& definition)
      : is_live(definition.nodes.size()), definition_(definition), writers_(definition.buffers.size()) {
    definition.walk(definition.body, [&](Id id, const Node& node) {
      if (node.writes()) writers_[node.buffer].push_back(id);
      if (node.kind == Node::Kind::barrier) keep(id);
    });
    for (const Id output : definition.buffers_of(Declaration::Kind::output)) need(output);

    while (!pending_.empty()) {
      const Node& node = definition.nodes[pending_.back()];
      pending_.pop_back();
      for (const Id operand : node.operands) use(operand);
      keep(node.parent);
      if (node.reads() || node.writes()) keep(definition.buffers[node.buffer].size);
    }
  }

  std::vector<bool> is_live;

 private:
  void keep(Id id) {
    if (id == none || is_live[id]) return;
    is_live[id] = true;
    pending_.push_back(id);
  }

  void use(Id id) {
    keep(id);
    if (definition_.nodes[id].reads()) need(definition_.nodes[id].buffer);
  }

  void need(Id buffer) {
    for (const Id writer : std::exchange(writers_[buffer], {})) keep(writer);
  }

  const Definition& definition_;
  std::vector<std::vector<Id>> writers_;
  std::vector<Id> pending_;
};

}  // namespace

std::vector<bool> prune(Definition& definition) {
  std::vector<bool> is_live = Liveness(definition).is_live;
  const auto is_dead = [&](Id id) { return !is_live[id]; };
  std::erase_if(definition.body, is_dead);
  for (Node& node : definition.nodes) {
    std::erase_if(node.body, is_dead);
    std::erase_if(node.otherwise, is_dead);
  }
  return is_live;
}

}  // namespace kiln::detail::kernel
