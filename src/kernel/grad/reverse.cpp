#include "kernel/grad/reverse.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "ir/derivative.hpp"
#include "kernel/grad/checkpoints.hpp"

namespace kiln::detail::kernel {
namespace {

using Kind = Node::Kind;

bool may_drop(const ir::Term& term) {
  return term == ir::Term(0.0) || term.fn == Fn::where || std::ranges::any_of(term.operands, may_drop);
}

/// A block is reversed by computing its values once more, and then going back through its statements. A loop
/// or a branch in it is reversed from the variables that it started with.
///
/// Gradients of memory are updated atomically, since other threads may have read the same element; a launch
/// uses plain accesses where it can prove otherwise. Barriers are repeated in reverse order.
class Reverser {
 public:
  Reverser(const Checked& forward, const Activity& activity, const Table& gradients, Replay& replay,
           Writer& writer)
      : forward_(forward.definition),
        uses_(forward.uses),
        activity_(activity),
        gradients_(gradients),
        replay_(replay),
        writer_(writer) {}

  void reverse(const Block& block) {
    std::map<Id, Table> states;
    for (const Id id : block) {
      if (forward_.nodes[id].is_compound()) states[id] = replay_.state();
      replay_.run(id);
    }
    for (const Id id : block | std::views::reverse) {
      const Node& node = forward_.nodes[id];
      if (node.is_compound()) {
        reverse_compound(id, states.at(id));
      } else if (node.kind == Kind::barrier) {
        writer_.add(node);
      } else if (node.writes()) {
        reverse_write(id);
      } else if (const Id gradient = consume(id); gradient != none) {
        reverse_value(id, gradient);
      }
    }
  }

  Table consumed;

 private:
  /// `adjoints_` holds the gradients of values under their ids, and those of variables under negative keys.
  static Id key_of(Id variable) { return -1 - variable; }

  Id consume(Id key) {
    const auto entry = adjoints_.extract(key);
    return entry ? entry.mapped() : none;
  }

  void accumulate(Id key, Id gradient) {
    const auto [entry, is_first] = adjoints_.try_emplace(key, gradient);
    if (is_first) return;
    const bool is_sure = sure_.contains(gradient) || sure_.contains(entry->second);
    entry->second = writer_.apply(Fn::add, {entry->second, gradient});
    if (is_sure) sure_.insert(entry->second);
  }

  void reverse_value(Id id, Id gradient) {
    const Node& node = forward_.nodes[id];
    if (forward_.is_variable(node.buffer)) return accumulate(key_of(node.buffer), gradient);
    if (node.kind == Kind::load) {
      writer_.atomic(Fn::add, gradients_.at(node.buffer), replay_[node.operands[0]], gradient);
      return;
    }
    for (int position = 0; position < std::ssize(node.operands); ++position) {
      const Id operand = node.operands[position];
      if (!activity_.nodes[operand]) continue;
      accumulate(operand, node.kind == Kind::convert ? writer_.convert(gradient, forward_.nodes[operand].type)
                                                     : share_of(id, position, gradient));
    }
  }

  Id share_of(Id id, int position, Id gradient) {
    const Node& node = forward_.nodes[id];
    const ir::Derivative& derivative = ir::derivative(node.fn, position);
    const Id share = evaluate(derivative.term, id, gradient);
    if (sure_.contains(gradient)) {
      if (!may_drop(derivative.term)) sure_.insert(share);
      return share;
    }
    const bool has_slope = derivative.reads_result || std::ranges::count(derivative.reads_operand, true) > 0;
    if (!has_slope || derivative.roundings == 0) return share;
    // A value that was dropped, by `select` or an overwrite, gets a zero gradient even at an infinite slope.
    const Id zero = writer_.constant(0, node.type);
    return writer_.apply(Fn::where, {writer_.apply(Fn::eq, {gradient, zero}), zero, share});
  }

  Id evaluate(const ir::Term& term, Id id, Id gradient) {
    const Node& node = forward_.nodes[id];
    switch (term.kind) {
      case ir::Term::Kind::operand: return replay_[node.operands[static_cast<std::size_t>(term.number)]];
      case ir::Term::Kind::result: return replay_[id];
      case ir::Term::Kind::gradient: return gradient;
      case ir::Term::Kind::constant: return writer_.constant(term.number, node.type);
      case ir::Term::Kind::apply: break;
    }
    std::vector<Id> operands;
    operands.reserve(term.operands.size());
    for (const ir::Term& operand : term.operands) operands.push_back(evaluate(operand, id, gradient));
    return writer_.apply(term.fn, std::move(operands));
  }

  bool is_only_write(Id id) const {
    const Id buffer = forward_.nodes[id].buffer;
    return forward_.buffers[buffer].kind == Declaration::Kind::output && uses_[buffer].accesses.size() == 1 &&
           forward_.loops_around(id).empty();
  }

  // A store ends the life of the old value, whether or not the new one has a gradient.
  void reverse_write(Id id) {
    const Node& node = forward_.nodes[id];
    const Id value = node.operands.back();
    if (!activity_.buffers[node.buffer]) return;
    Id gradient = none;
    if (forward_.is_variable(node.buffer)) {
      gradient = consume(key_of(node.buffer));
    } else {
      const Id memory = gradients_.at(node.buffer);
      const Id index = replay_[node.operands[0]];
      gradient =
          node.kind == Kind::atomic
              ? writer_.load(memory, index)
              : writer_.add({.kind = Kind::take, .type = node.type, .buffer = memory, .operands = {index}});
      if (is_only_write(id)) sure_.insert(gradient);
    }
    if (gradient == none || !activity_.nodes[value]) return;
    consumed[id] = gradient;
    accumulate(value, gradient);
  }

  /// The gradients that a loop or a branch may change.
  Carried carry_adjoints(Id compound) {
    std::set<Id> values;
    std::set<Id> variables;
    forward_.walk_inside(compound, [&](Id /*id*/, const Node& node) {
      for (const Id operand : node.operands) {
        if (operand < compound && activity_.nodes[operand]) values.insert(operand);
      }
      if (forward_.is_variable(node.buffer) && activity_.buffers[node.buffer] &&
          forward_.buffers[node.buffer].declaration < compound)
        variables.insert(node.buffer);
    });
    Carried carried(writer_, adjoints_);
    for (const Id value : values) carried.add(value, "grad_value", forward_.nodes[value].type);
    for (const Id variable : variables)
      carried.add(key_of(variable), "grad_" + forward_.buffers[variable].name,
                  forward_.buffers[variable].type());
    return carried;
  }

  void reverse_compound(Id id, const Table& state) {
    const Node& node = forward_.nodes[id];
    Carried carried = carry_adjoints(id);
    const auto reverse_block = [&](const Block& block) {
      if (!block.empty()) carried.around([&] { reverse(block); });
    };
    replay_.state() = state;
    if (node.kind == Kind::branch) {
      writer_.branch(
          replay_[node.operands[0]], [&] { reverse_block(node.body); },
          [&] {
            replay_.state() = state;
            reverse_block(node.otherwise);
          });
    } else {
      Checkpoints checkpoints(forward_, id, replay_, writer_);
      const Id begin = replay_[node.operands[0]];
      writer_.loop(begin, replay_[node.operands[1]], true, [&](Id counter) {
        checkpoints.restore(counter);
        replay_.set_counter(id, counter);
        reverse_block(node.body);
      });
    }
    carried.fetch();
  }

  const Definition& forward_;
  const std::vector<Checked::Use>& uses_;
  const Activity& activity_;
  const Table& gradients_;
  Replay& replay_;
  Writer& writer_;
  Table adjoints_;
  /// The gradients of values that cannot have been dropped on their way to an output.
  std::set<Id> sure_;
};

}  // namespace

Table write_reverse_pass(const Checked& forward, const Activity& activity, const Table& gradients,
                         Replay& replay, Writer& writer) {
  Reverser reverser(forward, activity, gradients, replay, writer);
  reverser.reverse(forward.definition.body);
  return std::move(reverser.consumed);
}

}  // namespace kiln::detail::kernel
