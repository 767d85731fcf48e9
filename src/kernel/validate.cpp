#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "kernel/checked.hpp"
#include "kernel/print.hpp"

namespace kiln::detail::kernel {
namespace {

using Kind = Node::Kind;

class Scopes {
 public:
  explicit Scopes(const Definition& definition)
      : definition_(definition), is_visible_(definition.nodes.size()) {}

  void check(const Block& block) {
    for (const Id id : block) {
      const Node& node = definition_.nodes[id];
      for (const Id operand : node.operands) require_visible(operand);
      is_visible_[id] = true;
      if (definition_.is_variable(node.buffer)) require_declared(definition_.buffers[node.buffer]);
      check(node.body);
      check(node.otherwise);
      if (node.is_compound()) is_visible_[id] = false;
    }
    for (const Id id : block) is_visible_[id] = false;
  }

 private:
  void require_visible(Id id) const {
    if (is_visible_[id] || definition_.nodes[id].is_leaf()) return;
    fail(
        "kernel {}: {} is used outside the loop or branch that computes it; assign it to a variable that is "
        "declared before",
        definition_.name, quote(definition_, id));
  }

  void require_declared(const Declaration& variable) const {
    if (is_visible_[variable.declaration]) return;
    fail("kernel {}: the variable {} is used outside the loop or branch that declares it", definition_.name,
         variable.name);
  }

  const Definition& definition_;
  std::vector<bool> is_visible_;
};

/// Marks the values that may differ within a workgroup, and the loops and branches where threads may diverge.
std::vector<bool> find_divergent(const Definition& definition) {
  std::vector<bool> diverges(definition.nodes.size());
  // Another thread may write to an output, scratch or shared buffer at any time, so loads from these diverge.
  std::vector<bool> holds_divergent;
  holds_divergent.reserve(definition.buffers.size());
  for (const Declaration& buffer : definition.buffers)
    holds_divergent.push_back(buffer.kind > Declaration::Kind::input &&
                              buffer.kind <= Declaration::Kind::shared);

  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (Id id = 0; id < std::ssize(diverges); ++id) {
      const Node& node = definition.nodes[id];
      const bool follows_parent = node.writes() || node.is_compound();
      if (diverges[id] ||
          !(node.kind == Kind::thread || node.kind == Kind::local ||
            std::ranges::any_of(node.operands, [&](Id operand) { return diverges[operand]; }) ||
            (node.reads() && holds_divergent[node.buffer]) ||
            (follows_parent && node.parent != none && diverges[node.parent])))
        continue;
      has_changed = diverges[id] = true;
      if (node.writes()) holds_divergent[node.buffer] = true;
    }
  }
  return diverges;
}

// A barrier in divergent control flow would hang a GPU.
void check_barriers(const Definition& definition) {
  const std::vector<bool> diverges = find_divergent(definition);
  definition.walk(definition.body, [&](Id /*id*/, const Node& node) {
    if (node.kind != Kind::barrier || node.parent == none || !diverges[node.parent]) return;
    Id cause = node.parent;
    while (definition.nodes[cause].parent != none && diverges[definition.nodes[cause].parent])
      cause = definition.nodes[cause].parent;
    fail(
        "kernel {}: all threads of a workgroup must reach a barrier, but one is inside {}, where they may "
        "part",
        definition.name, quote_statement(definition, cause));
  });
}

}  // namespace

void validate(const Definition& definition) {
  if (definition.buffers_of(Declaration::Kind::output).empty())
    fail("kernel {}: it declares no output", definition.name);
  Scopes(definition).check(definition.body);
  check_barriers(definition);
}

}  // namespace kiln::detail::kernel
