#include "kernel/definition.hpp"

#include <bit>

namespace kiln::detail::kernel {

Scalar Node::value() const {
  if (is_floating(type)) return std::bit_cast<double>(number);
  return type == DType::boolean ? Scalar(number != 0) : Scalar(number);
}

void Definition::walk(const Block& block, const std::function<void(Id, const Node&)>& visit) const {
  for (const Id id : block) {
    visit(id, nodes[id]);
    walk_inside(id, visit);
  }
}

void Definition::walk_inside(Id compound, const std::function<void(Id, const Node&)>& visit) const {
  walk(nodes[compound].body, visit);
  walk(nodes[compound].otherwise, visit);
}

std::vector<Id> Definition::loops_around(Id id) const {
  const Id parent = nodes[id].parent;
  if (parent == none) return {};
  std::vector<Id> loops = loops_around(parent);
  if (nodes[parent].kind == Node::Kind::loop) loops.push_back(parent);
  return loops;
}

std::vector<Id> Definition::buffers_of(Declaration::Kind kind) const {
  std::vector<Id> found;
  for (Id id = 0; id < std::ssize(buffers); ++id) {
    if (buffers[id].kind == kind) found.push_back(id);
  }
  return found;
}

}  // namespace kiln::detail::kernel
