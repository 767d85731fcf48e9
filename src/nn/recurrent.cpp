#include "kiln/nn/recurrent.hpp"

#include <span>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/tensor/dropout.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

using States = std::array<AnyTensor, 2>;

AnyTensor sigmoid(AnyTensor x) { return map(Fn::sigmoid, std::move(x)); }
AnyTensor tanh(AnyTensor x) { return map(Fn::tanh, std::move(x)); }

/// One direction of one layer.
class Sweep {
 public:
  /// Removes this sweep's weights from the front of `weights`.
  Sweep(const RecurrentNetwork& network, std::span<const AnyTensor>& weights) : network_(network) {
    const auto take = [&](bool is_there) {
      return is_there ? cast_down(std::exchange(weights, weights.subspan(1))[0]) : AnyTensor();
    };
    weight_ih_ = take(true);
    weight_hh_ = take(true);
    bias_ih_ = take(network.has_bias);
    bias_hh_ = take(network.has_bias);
    weight_hr_ = take(network.projection > 0);
  }

  AnyTensor run(const AnyTensor& x, States& states, bool is_reversed) const {
    // An LSTM only adds its two biases, so both go into the product of all steps.
    const AnyTensor given =
        linear(x, weight_ih_, network_.is_lstm && network_.has_bias ? bias_ih_ + bias_hh_ : bias_ih_);
    if (weight_hr_.defined()) return run_with_projection(given, states, is_reversed);

    using Cell = ops::GatedRecurrence::Cell;
    const AnyTensor last = network_.is_lstm    ? states[1]
                           : network_.has_bias ? bias_hh_
                                               : full(x.executor(), {given.shape()[2], given.dtype()}, 0);
    AnyTensors inputs{given, weight_hh_, states[0], last};
    const AnyTensor all =
        detail::run(x.executor(),
                    ops::GatedRecurrence{network_.is_lstm ? Cell::lstm : Cell::gru, is_reversed}, inputs)[0];
    const std::int64_t count = x.shape()[0];
    if (network_.is_lstm) states[1] = select(all, 0, count);
    states[0] = select(all, 0, is_reversed ? 0 : count - 1);
    return slice(all, 0, 0, count, 1);
  }

 private:
  AnyTensor run_with_projection(const AnyTensor& given, States& states, bool is_reversed) const {
    auto& [h, c] = states;
    const std::int64_t count = given.shape()[0];
    AnyTensors outputs(static_cast<std::size_t>(count));
    for (std::int64_t done = 0; done < count; ++done) {
      const std::int64_t step = is_reversed ? count - 1 - done : done;
      const AnyTensor gates = select(given, 0, step) + linear(h, weight_hh_, {});
      const auto gate = [&](std::int64_t index) {
        return slice(gates, 1, index * network_.hidden_size, (index + 1) * network_.hidden_size, 1);
      };
      c = sigmoid(gate(1)) * c + sigmoid(gate(0)) * tanh(gate(2));
      outputs[step] = h = linear(sigmoid(gate(3)) * tanh(c), weight_hr_, {});
    }
    return stack(outputs, 0);
  }

  const RecurrentNetwork& network_;
  AnyTensor weight_ih_, weight_hh_, bias_ih_, bias_hh_, weight_hr_;
};

}  // namespace

std::vector<std::pair<std::string, Initial>> RecurrentNetwork::make_weights(const Maker& maker) const {
  if (input_size < 1 || hidden_size < 1 || layers < 1)
    fail("{}: expected positive sizes and layers, got {}, {} and {}", name(), input_size, hidden_size,
         layers);
  if (projection < 0 || projection >= (is_lstm ? hidden_size : 1))
    fail("{}: only an Lstm has a proj_size, below its hidden size; got {}", name(), projection);
  if (!(dropout >= 0 && dropout <= 1)) fail("{}: expected a dropout from 0 to 1, got {}", name(), dropout);

  std::vector<std::pair<std::string, Initial>> weights;
  const std::int64_t gates = (is_lstm ? 4 : 3) * hidden_size;
  for (std::int64_t sweep = 0; sweep < layers * directions; ++sweep) {
    const auto add = [&](std::string_view kind, const Shape& shape) {
      const std::string suffix =
          fmt::format("_l{}{}", sweep / directions, sweep % directions == 1 ? "_reverse" : "");
      weights.emplace_back(std::string(kind) + (is_cell ? "" : suffix), maker.uniform(shape, hidden_size));
    };
    add("weight_ih", {gates, sweep < directions ? input_size : directions * output_size()});
    add("weight_hh", {gates, output_size()});
    if (has_bias) add("bias_ih", gates);
    if (has_bias) add("bias_hh", gates);
    if (projection > 0) add("weight_hr", {projection, hidden_size});
  }
  return weights;
}

std::array<AnyTensor, 3> RecurrentNetwork::run(AnyTensor x, States states,
                                               const std::vector<AnyTensor>& weights,
                                               bool is_training) const {
  if (is_cell) {
    if ((x.rank() != 1 && x.rank() != 2) || x.shape()[-1] != input_size)
      fail("{0}: expected [N, {1}] or [{1}], got {2}", name(), input_size, x.shape());
    x = unsqueeze(std::move(x), 0);
  }
  const bool is_batched = x.rank() == 3;
  if ((!is_batched && x.rank() != 2) || x.shape()[-1] != input_size ||
      x.shape()[is_batched && batch_first ? 1 : 0] == 0) {
    fail("{0}: expected a sequence [{1}, {2}] or [L, {2}] with at least one step, got {3}", name(),
         batch_first ? "N, L" : "L, N", input_size, x.shape());
  }
  x = cast_down(!is_batched ? unsqueeze(std::move(x), 1) : batch_first ? transpose(std::move(x), 0, 1) : x);
  const std::size_t state_count = is_lstm ? 2 : 1;
  for (std::size_t i = 0; i < state_count; ++i) {
    const Shape shape{layers * directions, x.shape()[1], i == 0 ? output_size() : hidden_size};
    const Shape layered = is_batched ? shape : drop_axis(shape, 1);
    if (const Shape given = is_cell ? drop_axis(layered, 0) : layered;
        states[i].defined() && states[i].shape() != given)
      fail("{}: expected a state of shape {}, got {}", name(), given, states[i].shape());
    states[i] = states[i].defined() ? reshape(cast_down(states[i]), shape)
                                    : full(x.executor(), {shape, x.dtype()}, 0);
  }

  std::span<const AnyTensor> unused = weights;
  std::array<AnyTensors, 2> last_states;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) x = detail::dropout(std::move(x), dropout, is_training);
    AnyTensors outputs;
    for (std::int64_t direction = 0; direction < directions; ++direction) {
      States own;
      for (std::size_t i = 0; i < state_count; ++i)
        own[i] = select(states[i], 0, layer * directions + direction);
      outputs.push_back(Sweep(*this, unused).run(x, own, direction == 1));
      for (std::size_t i = 0; i < state_count; ++i) last_states[i].push_back(own[i]);
    }
    x = directions == 1 ? outputs[0] : cat(outputs, 2);
  }

  std::array<AnyTensor, 3> results{is_batched && batch_first ? transpose(x, 0, 1) : x};
  for (std::size_t i = 0; i < state_count; ++i) results[i + 1] = stack(last_states[i], 0);
  for (std::size_t i = 0; i <= state_count && !is_batched; ++i)
    results[i] = squeeze(std::move(results[i]), 1);
  for (std::size_t i = 0; i <= state_count && is_cell; ++i) results[i] = squeeze(std::move(results[i]), 0);
  return results;
}

}  // namespace kiln::detail
