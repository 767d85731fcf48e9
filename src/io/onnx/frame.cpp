#include "io/onnx/frame.hpp"

#include <algorithm>

#include "core/error_context.hpp"
#include "io/onnx/call.hpp"
#include "kiln/ops/autocast.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::onnx {

Frame::Frame(const Program& program) : program_(program) {
  for (const Value& constant : program.constants) slots_.push_back({constant});
}

Values Frame::run(Executor& device, const State& state, std::span<const Value> inputs) {
  device_ = &device;
  state_ = &state;
  iterations_left_ = program_.max_iterations;
  for (std::size_t i = 0; i < state.cells.size(); ++i) assign(program_.fields[i], state.cells[i]->value());
  Values outputs = run(program_.graph, inputs);
  for (const Slot field : program_.fields) release(field);
  return outputs;
}

Values Frame::run(const Graph& graph, std::span<const Value> inputs) {
  if (inputs.size() != graph.inputs.size())
    fail("expected a subgraph with {} inputs, got one with {}", inputs.size(), graph.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) assign(graph.inputs[i], inputs[i]);
  run(graph.nodes);
  Values outputs;
  for (const Slot output : graph.outputs) outputs.push_back((*this)[output]);
  for (const Slot slot : graph.releases) release(slot);
  return outputs;
}

void Frame::run(const std::vector<Node>& nodes) {
  for (const Node& node : nodes) {
    if (is_current(node)) continue;
    try {
      run(node);
    } catch (const Error&) {
      in_context(fmt::format("{} '{}'", node.op->name, node.name), [] { throw; });
    }
    for (const Slot slot : node.releases) release(slot);
  }
}

void Frame::run(const Node& node) {
  bool is_on_host = has_inputs_on_host(node);
  Values values;
  if (is_on_host) {
    const Autocast exact(DType::bf16, false);
    // A capture must not record these ops, whose results are read back at once.
    const runtime::ScopedModes untraced({});
    Call call(*this, node, true);
    try {
      values = node.op->run(call).values;
      for (Value& value : values) value = value.taken_from_host();
    } catch (const TooLargeForHost&) {
      is_on_host = false;
    }
  }
  if (!is_on_host) {
    Call call(*this, node, false);
    values = node.op->run(call).values;
  }
  if (values.empty() && !node.graphs.empty() && node.graphs.front().first == Node::definition)
    return run(node.graphs.front().second.nodes);

  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == absent) continue;
    if (i >= values.size() || !values[i].defined()) fail("the op has no output {}", i);
    is_on_host &= values[i].is_fixed();
    assign(node.outputs[i], std::move(values[i]));
  }
  slots_[node.key()].computed = is_on_host ? ++clock_ : 0;
}

bool Frame::fold(const Node& node) {
  if (!has_inputs_on_host(node)) return false;
  try {
    run(node);
  } catch (const Error&) {
    // The node needs a device, or it will fail in any run that reaches it.
    return false;
  }
  return slots_[node.key()].computed != 0;
}

bool Frame::is_current(const Node& node) const {
  const std::uint64_t computed = slots_[node.key()].computed;
  return computed != 0 &&
         std::ranges::all_of(node.inputs, [&](Slot input) { return slots_[input].changed < computed; });
}

bool Frame::has_inputs_on_host(const Node& node) const {
  return node.op->kind == Operator::Kind::pure && std::ranges::all_of(node.inputs, [&](Slot input) {
           return input == absent || (*this)[input].is_on_host();
         });
}

void Frame::assign(Slot slot, Value value) {
  Entry& entry = slots_[slot];
  if (value.equals(entry.value)) return;
  entry.value = std::move(value);
  entry.changed = ++clock_;
}

void Frame::release(Slot slot) {
  if (!(*this)[slot].is_fixed()) slots_[slot].value = {};
}

Executor& Frame::device() const {
  if (device_ == nullptr) fail("the op needs a device");
  return *device_;
}

void Frame::update(Slot slot, const AnyTensor& value) const {
  const auto field = std::ranges::find(program_.fields, slot);
  if (field != program_.fields.end()) state_->cells[field - program_.fields.begin()]->set(value);
}

void Frame::spend_iterations(std::int64_t count) {
  if (count > iterations_left_)
    fail("the loops take more than {} iterations; raise max_iterations if that is meant",
         program_.max_iterations);
  iterations_left_ -= count;
}

}  // namespace kiln::detail::onnx
