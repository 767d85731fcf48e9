#include "kernel/grad/checkpoints.hpp"

#include <algorithm>

#include "kernel/access.hpp"
#include "kiln/ir/math.hpp"

namespace kiln::detail::kernel {
namespace {

Value value(Id id) { return Access::value(id); }

}  // namespace

Checkpoints::Checkpoints(const Definition& forward, Id loop, Replay& replay, Writer& writer)
    : forward_(forward), loop_(loop), replay_(replay), writer_(writer) {
  const Node& node = forward.nodes[loop];
  const Node& begin = forward.nodes[node.operands[0]];
  const Node& end = forward.nodes[node.operands[1]];
  if (begin.kind == Node::Kind::constant && end.kind == Node::Kind::constant)
    slots_ = static_cast<int>(std::clamp<double>(end.value().real() - begin.value().real(), 1, most_slots));

  const auto declare = [&](const std::string& name, DType type) {
    return writer.declare({"saved_" + name, Declaration::Kind::array, declared_as(type),
                           writer.constant(slots_, DType::i32), Declaration::Start::undefined});
  };
  counters_ = declare("counter", node.type);
  for (const Id variable : replay.changed_by(loop))
    arrays_[variable] = declare(forward.buffers[variable].name, forward.buffers[variable].type());
  top_ = writer.variable("top", writer.constant(-1, DType::i32));
  push(replay[node.operands[0]]);
}

void Checkpoints::push(Id counter) {
  const Id top = Access::node(value(writer_.load(top_)) + 1);
  writer_.store(top_, none, top);
  writer_.store(counters_, top, counter);
  for (const auto& [variable, array] : arrays_) writer_.store(array, top, replay_.state().at(variable));
}

// With `f` free slots, `t` sweeps reverse about f^t / t! iterations; stop at t / (f + t) of the distance.
Id Checkpoints::next_stop(Id counter, Id goal) {
  const Value rest = kiln::ir::cast(value(goal) - value(counter), DType::f32);
  const Value free = kiln::ir::cast(slots_ - 1 - value(writer_.load(top_)), DType::f32);
  const Value sweeps = max(1.3 * log2(rest + 1) / log2(free + 2) - 0.5, 1);
  const Value gap = kiln::ir::cast(rest * sweeps / (free + sweeps), writer_[counter].type);
  return Access::node(select(free > 0, value(counter) + max(gap, 1), value(goal)));
}

void Checkpoints::restore(Id counter) {
  const Id old_top = writer_.load(top_);
  const Id top = Access::node(value(old_top) - (value(writer_.load(counters_, old_top)) > value(counter)));
  writer_.store(top_, none, top);

  Carried carried(writer_, replay_.state());
  for (const auto& [variable, array] : arrays_) {
    replay_.state()[variable] = writer_.load(array, top);
    carried.add(variable, forward_.buffers[variable].name, forward_.buffers[variable].type());
  }
  const Id start = writer_.load(counters_, top);
  const Id stop = writer_.variable("stop", next_stop(start, counter));
  writer_.loop(start, counter, false, [&](Id trip) {
    carried.around([&] {
      replay_.set_counter(loop_, trip);
      replay_.run(forward_.nodes[loop_].body);
    });
    const Id next = Access::node(value(trip) + 1);
    const Value is_stop = value(next) == value(writer_.load(stop));
    writer_.branch(Access::node(is_stop && value(next) < value(counter)), [&] {
      push(next);
      writer_.store(stop, none, next_stop(next, counter));
    });
  });
  carried.fetch();
}

}  // namespace kiln::detail::kernel
