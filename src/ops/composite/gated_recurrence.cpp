#include "kiln/ops/composite/gated_recurrence.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/operators.hpp"
#include "ops/scopes.hpp"

// Each step is one product, and element-wise ops that fuse into one kernel.
namespace kiln::ops {

using namespace detail;

namespace {

AnyTensor sigmoid(AnyTensor x) { return map(Fn::sigmoid, std::move(x)); }
AnyTensor tanh(AnyTensor x) { return map(Fn::tanh, std::move(x)); }

/// The steps of a sequence, in the order in which they are computed. Each tensor of a step is [1, N,
/// features].
class Steps {
 public:
  Steps(const AnyTensor& sequence, bool is_reverse)
      : executor_(sequence.executor()), count_(sequence.shape()[0]), is_reverse_(is_reverse) {}

  std::int64_t count() const { return count_; }

  AnyTensor at(const AnyTensor& sequence, std::int64_t step) const {
    return run(Slice{0, is_reverse_ ? count_ - 1 - step : step, 1}, sequence);
  }

  /// Runs the queue every few steps, which keeps it short and lets those steps share a plan.
  void begin(std::int64_t step) const {
    constexpr std::int64_t steps_in_a_queue = 16;
    if (count_ > steps_in_a_queue && step % steps_in_a_queue == 0 && fuses(executor_)) flush(executor_);
  }

  AnyTensor joined(AnyTensors steps, const AnyTensor& appended = {}) const {
    if (is_reverse_) std::ranges::reverse(steps);
    if (appended.defined()) steps.push_back(appended);
    return cat(steps, 0);
  }

 private:
  Executor& executor_;
  std::int64_t count_;
  bool is_reverse_;
};

AnyTensor gate(const AnyTensor& gates, std::int64_t index, std::int64_t size) {
  return widen(run(Slice{2, index * size, size}, gates));
}

AnyTensor side_by_side(AnyTensors gates, DType dtype) {
  for (AnyTensor& each : gates) each = cast(std::move(each), dtype);
  return cat(gates, 2);
}

}  // namespace

ResultSpecs GatedRecurrence::results(Specs inputs) const {
  const auto& [shape, dtype] = *inputs[2];
  if (!std::ranges::all_of(inputs,
                           [&](const TensorSpec* input) { return input->dtype == inputs[0]->dtype; }) ||
      !is_floating(dtype))
    fail("{}: expected a sequence, states and weights of one floating dtype, got {}, {} and {}", name(),
         inputs[0]->dtype, dtype, inputs[1]->dtype);
  const Shape states = insert_axis(shape, 0, inputs[0]->shape[0]);
  const TensorSpec activations{with_size(states, 2, 4 * shape[1]), dtype};
  if (!is_lstm()) return {{states, dtype}, activations};
  return {{with_size(states, 0, states[0] + 1), dtype}, activations, {states, compute_type(dtype)}};
}

AnyTensors GatedRecurrence::define(AnyTensors& inputs) const {
  const Steps steps(inputs[0], is_reverse);
  const DType dtype = inputs[0].dtype();
  const std::int64_t size = inputs[2].shape()[1];
  const AnyTensor weight = unsqueeze(transpose(inputs[1], 0, 1), 0);
  AnyTensor h = unsqueeze(inputs[2], 0);
  AnyTensor c = is_lstm() ? widen(unsqueeze(inputs[3], 0)) : AnyTensor();
  const AnyTensor bias = is_lstm() ? AnyTensor() : reshape(inputs[3], {1, 1, 3 * size});

  AnyTensors states, activations, cells;
  for (std::int64_t step = 0; step < steps.count(); ++step) {
    steps.begin(step);
    const AnyTensor product = run(Matmul{}, h, weight);
    const AnyTensor given = steps.at(inputs[0], step);
    const auto of_state = [&](int index) {
      return is_lstm() ? gate(product, index, size) : gate(product, index, size) + gate(bias, index, size);
    };
    const auto opened = [&](int index) { return sigmoid(gate(given, index, size) + of_state(index)); };
    AnyTensors gates{opened(0), opened(1)};
    if (is_lstm()) {
      gates.push_back(tanh(gate(given, 2, size) + of_state(2)));
      gates.push_back(opened(3));
      c = cells.emplace_back(gates[1] * c + gates[0] * gates[2]);
      h = cast(gates[3] * tanh(c), dtype);
    } else {
      const AnyTensor share = of_state(2);
      gates.push_back(tanh(gate(given, 2, size) + gates[0] * share));
      gates.push_back(share);
      h = cast(gates[2] + gates[1] * (widen(h) - gates[2]), dtype);
    }
    states.push_back(h);
    activations.push_back(side_by_side(std::move(gates), dtype));
  }
  AnyTensors results{steps.joined(std::move(states), is_lstm() ? cast(c, dtype) : AnyTensor()),
                     steps.joined(std::move(activations))};
  if (is_lstm()) results.push_back(steps.joined(std::move(cells)));
  return results;
}

double GatedRecurrence::multiply_adds(Specs inputs) const {
  return static_cast<double>(inputs[0]->shape.numel()) * static_cast<double>(inputs[1]->shape[1]);
}

ResultSpecs GatedRecurrenceGrad::results(Specs inputs) const {
  const TensorSpec products{with_size(inputs[5]->shape, 2, inputs[1]->shape[0]), inputs[1]->dtype};
  return {products, *inputs[2], recurrence.is_lstm() ? *inputs[3] : products};
}

AnyTensors GatedRecurrenceGrad::define(AnyTensors& inputs) const {
  const Steps steps(inputs[5], !recurrence.is_reverse);
  const bool is_lstm = recurrence.is_lstm();
  const DType dtype = inputs[1].dtype();
  const std::int64_t size = inputs[2].shape()[1];
  const AnyTensor weight = unsqueeze(inputs[1], 0);
  // The state that a step read: an LSTM's cell state, or a GRU's hidden state.
  const auto before = [&](std::int64_t step) {
    return widen(step + 1 < steps.count() ? steps.at(inputs[is_lstm ? 6 : 4], step + 1)
                                          : unsqueeze(inputs[is_lstm ? 3 : 2], 0));
  };

  AnyTensor dh;
  AnyTensor dc = is_lstm ? widen(slice(inputs[0], 0, steps.count(), {}, 1)) : AnyTensor();
  AnyTensors of_products, of_inputs;
  for (std::int64_t step = 0; step < steps.count(); ++step) {
    steps.begin(step);
    dh = dh.defined() ? std::move(dh) + widen(steps.at(inputs[0], step)) : widen(steps.at(inputs[0], step));
    const AnyTensor activations = steps.at(inputs[5], step);
    const std::array gates{gate(activations, 0, size), gate(activations, 1, size), gate(activations, 2, size),
                           gate(activations, 3, size)};
    const auto through_sigmoid = [&](AnyTensor slope, int index) {
      return std::move(slope) * gates[index] * (1 - gates[index]);
    };
    if (is_lstm) {
      const AnyTensor squashed = tanh(steps.at(inputs[6], step));
      dc = std::move(dc) + dh * gates[3] * (1 - square(squashed));
      const AnyTensors slopes{through_sigmoid(dc * gates[2], 0), through_sigmoid(dc * before(step), 1),
                              dc * gates[0] * (1 - square(gates[2])), through_sigmoid(dh * squashed, 3)};
      dc = std::move(dc) * gates[1];
      dh = widen(run(Matmul{}, of_products.emplace_back(side_by_side(slopes, dtype)), weight));
    } else {
      const AnyTensor fresh = dh * (1 - gates[1]) * (1 - square(gates[2]));
      const AnyTensor reset = through_sigmoid(fresh * gates[3], 0);
      const AnyTensor update = through_sigmoid(dh * (before(step) - gates[2]), 1);
      const AnyTensor kept = std::move(dh) * gates[1];
      of_inputs.push_back(side_by_side({reset, update, fresh}, dtype));
      dh = kept + widen(run(Matmul{},
                            of_products.emplace_back(side_by_side({reset, update, fresh * gates[0]}, dtype)),
                            weight));
    }
  }
  const auto as_state = [&](AnyTensor slope) { return squeeze(cast(std::move(slope), dtype), 0); };
  return {steps.joined(std::move(of_products)), as_state(dh),
          is_lstm ? as_state(dc) : steps.joined(std::move(of_inputs))};
}

double GatedRecurrenceGrad::multiply_adds(Specs inputs) const {
  return static_cast<double>(drop_axis(inputs[5]->shape, 2).numel()) *
         static_cast<double>(inputs[1]->shape.numel());
}

}  // namespace kiln::ops
