#include <algorithm>

#include "io/onnx/ops/common.hpp"
#include "kiln/array/arranging.hpp"

namespace kiln::detail::onnx {
namespace {

Results branch(Call& call) {
  return call.frame().run(call.graph(call.integer(0) != 0 ? "then_branch" : "else_branch"), {});
}

/// The values that a loop carries from one iteration to the next, and those that it collects from each.
class Iterations {
 public:
  /// The body's outputs start with `skipped` others.
  Iterations(const Call& call, int first_input, std::int64_t carried, std::size_t skipped)
      : call_(call), body_(call.graph("body")), skipped_(skipped) {
    if (carried < 0 || std::ssize(body_.outputs) < carried + std::int64_t(skipped))
      fail("the body has too few outputs for {} carried values", carried);
    for (int i = 0; i < carried; ++i) carried_.push_back(call.value(first_input + i));
    collected_.resize(body_.outputs.size() - skipped - carried_.size());
  }

  /// Runs the body on the carried values, with others before and after them. Returns its first output.
  Value run(std::vector<Value> inputs, std::span<const Value> after) {
    inputs.insert(inputs.end(), carried_.begin(), carried_.end());
    inputs.insert(inputs.end(), after.begin(), after.end());
    const Values outputs = call_.frame().run(body_, inputs);
    const Value* next = outputs.begin() + skipped_;
    for (Value& value : carried_) value = *next++;
    for (AnyTensors& parts : collected_) parts.push_back(next++->on(call_.executor()));
    return outputs.empty() ? Value() : outputs[0];
  }

  Values results(const Integers& axes = {}, const Integers& reverses = {}) {
    Values values;
    for (const Value& value : carried_) values.push_back(value);
    for (std::size_t i = 0; i < collected_.size(); ++i) {
      AnyTensors& parts = collected_[i];
      if (i < reverses.size() && reverses[i] != 0) std::ranges::reverse(parts);
      const AnyTensor all =
          parts.empty() ? none_of(body_.declared[skipped_ + values.size()]) : stack(parts, 0);
      values.push_back(movedim(all, 0, i < axes.size() ? axes[i] : 0));
    }
    return values;
  }

 private:
  AnyTensor none_of(const io::OnnxPort& port) const {
    Shape shape{0};
    for (const io::OnnxPort::Axis& axis : port.shape.value_or(std::vector<io::OnnxPort::Axis>()))
      shape.push_back(axis.size.value_or(0));
    return full(call_.executor(), {shape, port.dtype.value_or(DType::f32)}, 0);
  }

  const Call& call_;
  const Graph& body_;
  std::size_t skipped_;
  std::vector<Value> carried_;
  std::vector<AnyTensors> collected_;
};

Results loop(Call& call) {
  Iterations iterations(call, 2, std::max(call.size() - 2, 0), 1);
  const std::int64_t most = call.has(0) ? call.integer(0) : std::numeric_limits<std::int64_t>::max();
  constexpr bool yes = true;
  const Value going = Value::of<bool>({&yes, 1}, {});
  // A body that only passes its condition on cannot stop early, so too many iterations are refused at once.
  const Graph& body = call.graph("body");
  const bool is_counted = !call.has(1) || (body.inputs.size() > 1 && body.outputs[0] == body.inputs[1]);
  bool goes_on = !call.has(1) || call.integer(1) != 0;
  if (is_counted && goes_on) call.frame().spend_iterations(std::max<std::int64_t>(most, 0));
  for (std::int64_t iteration = 0; goes_on && iteration < most; ++iteration) {
    if (!is_counted) call.frame().spend_iterations(1);
    const Value condition = iterations.run({Value::of(iteration), going}, {});
    goes_on = is_counted || condition.scalar().integer() != 0;
  }
  return iterations.results();
}

Results scan_over(Call& call) {
  if (call.opset() < 9) fail("expected opset 9 or later, got {}", call.opset());
  const std::int64_t scanned = call.integer("num_scan_inputs");
  if (scanned < 1 || scanned > call.size()) fail("cannot scan {} of {} inputs", scanned, call.size());
  const int count = static_cast<int>(scanned);
  Iterations iterations(call, 0, call.size() - count, 0);
  const Integers axes = each_of(call, "scan_input_axes", count, 0);
  const Integers reverses = each_of(call, "scan_input_directions", count, 0);
  AnyTensors inputs;
  for (int i = 0; i < count; ++i) {
    inputs.push_back(movedim(call[call.size() - count + i], axes[i], 0));
    if (inputs[i].shape()[0] != inputs[0].shape()[0])
      fail("cannot scan {} and {} steps together", inputs[0].shape()[0], inputs[i].shape()[0]);
  }
  const std::int64_t steps = inputs[0].shape()[0];
  call.frame().spend_iterations(steps);
  for (std::int64_t step = 0; step < steps; ++step) {
    Values slices;
    for (int i = 0; i < count; ++i)
      slices.emplace_back(select(inputs[i], 0, reverses[i] != 0 ? steps - 1 - step : step));
    iterations.run({}, slices);
  }
  return iterations.results(call.integers("scan_output_axes"), call.integers("scan_output_directions"));
}

constexpr Operator table[] = {
    {"If", branch, on_device},
    {"Loop", loop, on_device},
    {"Scan", scan_over, on_device},
};

}  // namespace

std::span<const Operator> control_ops() { return table; }

}  // namespace kiln::detail::onnx
