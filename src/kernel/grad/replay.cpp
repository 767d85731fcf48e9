#include "kernel/grad/replay.hpp"

#include <set>
#include <utility>

namespace kiln::detail::kernel {

using Kind = Node::Kind;

Replay::Replay(const Definition& forward, Writer& writer)
    : forward_(forward), writer_(writer), values_(forward.nodes.size(), none) {
  forward.walk(forward.body, [&](Id id, const Node& node) {
    if (!node.reads()) return;
    const Declaration::Kind kind = forward.buffers[node.buffer].kind;
    if (kind == Declaration::Kind::output || kind == Declaration::Kind::shared) declare_tape(id);
  });
}

Id Replay::max_trip_count(Id loop) { return writer_.leaf(Kind::max_trip_count, DType::i32, none, loop); }

// A tape has the shape [iteration of each enclosing loop..., thread].
void Replay::declare_tape(Id access) {
  const Node& node = forward_.nodes[access];
  Id size = writer_.leaf(Kind::threads);
  for (const Id loop : forward_.loops_around(access))
    size = writer_.apply(Fn::mul, {size, max_trip_count(loop)});
  tapes_[access] = writer_.declare({"tape_" + forward_.buffers[node.buffer].name, Declaration::Kind::scratch,
                                    declared_as(node.type), size, Declaration::Start::undefined});
}

Id Replay::tape_index(Id access) {
  Id trips = none;
  for (const Id loop : forward_.loops_around(access)) {
    const Id trip = writer_.convert(
        writer_.apply(Fn::sub, {values_[loop], (*this)[forward_.nodes[loop].operands[0]]}), DType::i32);
    trips = trips == none
                ? trip
                : writer_.apply(Fn::add, {writer_.apply(Fn::mul, {trips, max_trip_count(loop)}), trip});
  }
  const Id thread = writer_.leaf(Kind::thread);
  if (trips == none) return thread;
  return writer_.apply(Fn::add, {writer_.apply(Fn::mul, {trips, writer_.leaf(Kind::threads)}), thread});
}

void Replay::record() {
  for (const Id output : forward_.buffers_of(Declaration::Kind::output)) {
    const Declaration& buffer = forward_.buffers[output];
    const std::optional<DType> dtype = is_floating(buffer.type()) ? declared_as(buffer.type()) : buffer.dtype;
    copies_[output] = writer_.declare(
        {.name = "again_" + buffer.name, .kind = Declaration::Kind::scratch, .dtype = dtype, .like = output});
  }
  const ScopedValue recording(is_recording_, true);
  run(forward_.body);
}

Id Replay::operator[](Id id) {
  const Node& node = forward_.nodes[id];
  return node.is_leaf() ? writer_.leaf(node.kind, node.type, node.buffer, node.number) : values_[id];
}

std::vector<Id> Replay::changed_by(Id compound) const {
  std::set<Id> changed;
  forward_.walk_inside(compound, [&](Id /*id*/, const Node& node) {
    if (node.writes() && forward_.is_variable(node.buffer) &&
        forward_.buffers[node.buffer].declaration < compound)
      changed.insert(node.buffer);
  });
  return {changed.begin(), changed.end()};
}

void Replay::run(const Block& block) {
  for (const Id id : block) run(id);
}

void Replay::run(Id id) {
  const Node& node = forward_.nodes[id];
  if (node.is_compound()) {
    run_compound(id);
  } else if (forward_.is_variable(node.buffer) && node.writes()) {
    state_[node.buffer] = (*this)[node.operands[0]];
  } else if (forward_.is_variable(node.buffer)) {
    values_[id] = state_.at(node.buffer);
  } else if (node.writes() || tapes_.contains(id)) {
    access_memory(id);
  } else if (node.kind != Kind::barrier || is_recording_) {
    values_[id] = repeat(node);
  }
}

void Replay::run_compound(Id id) {
  const Node& node = forward_.nodes[id];
  Carried carried(writer_, state_);
  for (const Id variable : changed_by(id))
    carried.add(variable, forward_.buffers[variable].name, forward_.buffers[variable].type());
  const auto run_block = [&](const Block& block) {
    if (!block.empty()) carried.around([&] { run(block); });
  };
  if (node.kind == Kind::branch) {
    writer_.branch((*this)[node.operands[0]], [&] { run_block(node.body); },
                   [&] { run_block(node.otherwise); });
  } else {
    const Id begin = (*this)[node.operands[0]];
    writer_.loop(begin, (*this)[node.operands[1]], false, [&](Id counter) {
      values_[id] = counter;
      run_block(node.body);
    });
  }
  carried.fetch();
}

void Replay::access_memory(Id id) {
  Node node = forward_.nodes[id];
  if (!is_recording_) {
    if (node.reads()) values_[id] = writer_.load(tapes_.at(id), tape_index(id));
    return;
  }
  if (copies_.contains(node.buffer)) node.buffer = copies_.at(node.buffer);
  values_[id] = repeat(node);
  if (node.kind == Kind::atomic) recorded_atomics_[id] = values_[id];
  if (node.reads()) writer_.store(tapes_.at(id), tape_index(id), values_[id]);
}

Id Replay::repeat(Node node) {
  for (Id& operand : node.operands) operand = (*this)[operand];
  return writer_.add(std::move(node));
}

}  // namespace kiln::detail::kernel
