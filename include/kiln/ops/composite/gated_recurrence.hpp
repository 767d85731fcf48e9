#pragma once

#include <cstdint>

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::ops {

/// One direction of an LSTM or GRU layer over a whole sequence, with G gates in PyTorch's order.
///
/// (the inputs' share of the gates [T, N, G H], weight [G H, H], first hidden state [N, H], an LSTM's first
/// cell state [N, H] or a GRU's hidden bias [G H]) -> (hidden states [T, N, H], activations [T, N, 4 H], an
/// LSTM's cell states [T, N, H] in the compute type). An LSTM's first result has one more step, its last cell
/// state. A GRU's fourth activation is the hidden state's share of its new gate. Only the first result is
/// differentiable.
struct GatedRecurrence {
  enum class Cell : std::uint8_t { lstm, gru };

  Cell cell = Cell::lstm;
  /// Whether the steps run from the last to the first.
  bool is_reverse = false;

  bool is_lstm() const { return cell == Cell::lstm; }
  std::string_view name() const { return is_lstm() ? "lstm" : "gru"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;
  double multiply_adds(detail::Specs inputs) const;

  friend bool operator==(const GatedRecurrence&, const GatedRecurrence&) = default;
};

/// (gradient, the last three inputs of `recurrence`, its results) -> the gradients of the products with the
/// weight [T, N, G H], of the first hidden state, and of an LSTM's first cell state or a GRU's first input.
struct GatedRecurrenceGrad {
  GatedRecurrence recurrence;

  std::string_view name() const { return recurrence.is_lstm() ? "lstm_grad" : "gru_grad"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;
  double multiply_adds(detail::Specs inputs) const;

  friend bool operator==(const GatedRecurrenceGrad&, const GatedRecurrenceGrad&) = default;
};

}  // namespace kiln::ops
