#include <algorithm>
#include <cctype>
#include <functional>
#include <utility>

#include "io/onnx/ops/common.hpp"

namespace kiln::detail::onnx {
namespace {

enum class Cell : std::uint8_t { plain, gru, lstm };

using Activation = std::function<AnyTensor(AnyTensor)>;
/// The hidden state, and an LSTM's cell state.
using States = std::array<AnyTensor, 2>;

/// The activations of all directions. Each takes its alpha and beta from the lists, if it has any.
std::vector<Activation> activations_of(const Call& call, const std::vector<std::string>& names) {
  const auto alphas = call.attribute<std::vector<double>>("activation_alpha", std::vector<double>());
  const auto betas = call.attribute<std::vector<double>>("activation_beta", std::vector<double>());
  std::span unused_alphas(alphas);
  std::span unused_betas(betas);
  const auto take = [](std::span<const double>& unused, double fallback) {
    return unused.empty() ? fallback : std::exchange(unused, unused.subspan(1))[0];
  };
  const auto named = [&](const std::string& name) -> Activation {
    if (name == "sigmoid") return sigmoid;
    if (name == "tanh") return tanh;
    if (name == "softsign") return softsign;
    if (name == "relu") return [](AnyTensor x) { return map(Fn::relu, std::move(x)); };
    if (name == "softplus") return [](AnyTensor x) { return map(Fn::softplus, std::move(x), 1.0, 40.0); };
    const double a = take(unused_alphas, name == "leakyrelu" ? 0.01 : name == "hardsigmoid" ? 0.2 : 1);
    if (name == "leakyrelu") return [=](AnyTensor x) { return map(Fn::leaky_relu, std::move(x), a); };
    if (name == "elu") return [=](AnyTensor x) { return map(Fn::elu, std::move(x), a, 1.0); };
    if (name == "thresholdedrelu") return [=](const AnyTensor& x) { return where(map(Fn::gt, x, a), x, 0); };
    const double b = take(unused_betas, name == "hardsigmoid" ? 0.5 : name == "affine" ? 0 : 1);
    if (name == "hardsigmoid") return [=](AnyTensor x) { return clamp(std::move(x) * a + b, 0, 1); };
    if (name == "affine") return [=](AnyTensor x) { return std::move(x) * a + b; };
    if (name == "scaledtanh") return [=](AnyTensor x) { return tanh(std::move(x) * b) * a; };
    fail("the activation '{}' is unknown", name);
  };
  std::vector<Activation> activations;
  activations.reserve(names.size());
  for (const std::string& name : names) activations.push_back(named(name));
  return activations;
}

/// One direction of a layer. Its gates are in PyTorch's order, which is not ONNX's.
class Sweep {
 public:
  Sweep(const Call& call, Cell cell, int direction, std::span<const Activation> activations, AnyTensor& x)
      : call_(call), cell_(cell), activations_(activations), size_(call.shape(2)[2]) {
    const auto reordered = [&](const AnyTensor& gates) {
      if (cell == Cell::plain) return gates;
      AnyTensors parts;
      for (const std::int64_t gate : cell == Cell::lstm ? Axes{0, 2, 3, 1} : Axes{1, 0, 2})
        parts.push_back(narrow(gates, 0, gate * size_, size_));
      return cat(parts, 0);
    };
    const std::int64_t rows = call.shape(2)[1];
    const AnyTensor biases =
        call.has(3) ? select(call[3], 0, direction) : full(call.executor(), {2 * rows, call.dtype(2)}, 0);
    AnyTensor weight = reordered(select(call[1], 0, direction));
    AnyTensor bias = reordered(narrow(biases, 0, 0, rows));
    weight_ = reordered(select(call[2], 0, direction));
    bias_ = reordered(narrow(biases, 0, rows, rows));
    cast_alike(x, weight, bias, weight_, bias_);
    given_ = linear(x, weight, cell == Cell::gru ? bias : bias + bias_);
    if (cell == Cell::lstm && call.has(7)) peepholes_ = like(x, select(call[7], 0, direction));
  }

  /// Runs the big op, which has the usual activations and no options.
  AnyTensor run_whole(States& states, bool is_reversed) const {
    using Kind = ops::GatedRecurrence::Cell;
    const bool is_lstm = cell_ == Cell::lstm;
    AnyTensors inputs{given_, weight_, states[0], is_lstm ? states[1] : bias_};
    const AnyTensor all =
        run(call_.executor(), ops::GatedRecurrence{is_lstm ? Kind::lstm : Kind::gru, is_reversed}, inputs)[0];
    const std::int64_t steps = given_.shape()[0];
    states = {select(all, 0, is_reversed ? 0 : steps - 1), is_lstm ? select(all, 0, steps) : AnyTensor()};
    return narrow(all, 0, 0, steps);
  }

  /// Past a sample's length, its states stand still and its outputs are zero.
  AnyTensor run_in_steps(States& states, bool is_reversed, const AnyTensor& lengths) const {
    const std::int64_t steps = given_.shape()[0];
    AnyTensors outputs(static_cast<std::size_t>(steps));
    for (std::int64_t done = 0; done < steps; ++done) {
      const std::int64_t time = is_reversed ? steps - 1 - done : done;
      const States next = step(select(given_, 0, time), states);
      const auto if_within = [&](const AnyTensor& x, Operand otherwise) {
        return lengths.defined() && x.defined() ? where(map(Fn::gt, lengths, time), x, std::move(otherwise))
                                                : x;
      };
      outputs[time] = if_within(next[0], 0);
      states = {if_within(next[0], states[0]), if_within(next[1], states[1])};
    }
    return stack(outputs, 0);
  }

 private:
  AnyTensor gate(const AnyTensor& gates, std::int64_t index, std::int64_t axis = -1) const {
    return narrow(gates, axis, index * size_, size_);
  }

  AnyTensor activate(int which, AnyTensor x) const {
    const double bound = call_.real("clip", infinity);
    return activations_[which](bound < infinity ? clamp(std::move(x), -bound, bound) : x);
  }

  States step(const AnyTensor& given, const States& states) const {
    const auto& [h, c] = states;
    if (cell_ == Cell::gru) {
      const AnyTensor own = linear(h, weight_, bias_);
      const AnyTensor reset = activate(0, gate(given, 0) + gate(own, 0));
      const AnyTensor update = activate(0, gate(given, 1) + gate(own, 1));
      const AnyTensor recalled = call_.flag("linear_before_reset")
                                     ? reset * gate(own, 2)
                                     : linear(reset * h, gate(weight_, 2, 0), gate(bias_, 2));
      return {(1 - update) * activate(1, gate(given, 2) + recalled) + update * h};
    }
    const AnyTensor gates = given + linear(h, weight_, {});
    if (cell_ == Cell::plain) return {activate(0, gates)};
    const auto peeping = [&](std::int64_t index, std::int64_t peephole, const AnyTensor& cell) {
      return activate(0, peepholes_.defined() ? gate(gates, index) + gate(peepholes_, peephole) * cell
                                              : gate(gates, index));
    };
    const AnyTensor input = peeping(0, 0, c);
    const AnyTensor next =
        (call_.flag("input_forget") ? 1 - input : peeping(1, 2, c)) * c + input * activate(1, gate(gates, 2));
    return {peeping(3, 1, next) * activations_[2](next), next};
  }

  const Call& call_;
  Cell cell_;
  std::span<const Activation> activations_;
  std::int64_t size_;
  /// The inputs' share of the gates at every step, and the recurrent weights.
  AnyTensor given_;
  AnyTensor weight_;
  AnyTensor bias_;
  AnyTensor peepholes_;
};

std::vector<std::string> usual_activations(Cell cell, int directions) {
  std::vector<std::string> names;
  for (int direction = 0; direction < directions; ++direction) {
    if (cell != Cell::plain) names.emplace_back("sigmoid");
    names.insert(names.end(), cell == Cell::lstm ? 2 : 1, "tanh");
  }
  return names;
}

/// [N, 1], or undefined if the host knows that no sample is short.
AnyTensor lengths_of(const Call& call, std::int64_t steps) {
  if (!call.has(4)) return {};
  const auto is_whole = [&](std::int64_t length) { return length == steps; };
  return call.value(4).is_on_host() && std::ranges::all_of(call.integers(4), is_whole)
             ? AnyTensor()
             : unsqueeze(call[4], 1);
}

template <Cell Kind>
Results recur(Call& call) {
  const std::string_view way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = way == "bidirectional" ? 2 : 1;
  const Shape& recurrent = call.shape(2);
  const std::int64_t gates = Kind == Cell::lstm ? 4 : Kind == Cell::gru ? 3 : 1;
  if (call.shape(0).rank() != 3 || recurrent.rank() != 3 ||
      recurrent != Shape{directions, gates * recurrent[2], recurrent[2]})
    fail("expected an input with three axes and recurrent weights [{}, {} * H, H], got {} and {}", directions,
         gates, call.shape(0), recurrent);
  const bool is_batch_first = call.flag("layout");
  const auto swapped = [&](AnyTensor x) { return is_batch_first ? transpose(std::move(x), 0, 1) : x; };
  AnyTensor x = swapped(call[0]);

  const std::vector<std::string> usual = usual_activations(Kind, directions);
  auto names = call.attribute<std::vector<std::string>>("activations", usual);
  if (names.size() < usual.size()) fail("expected {} activations, got {}", usual.size(), names.size());
  for (std::string& name : names)
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::vector<Activation> activations = activations_of(call, names);
  const AnyTensor lengths = lengths_of(call, x.shape()[0]);
  const bool is_usual = Kind != Cell::plain && names == usual && !lengths.defined() && !call.has("clip") &&
                        !call.has(7) && !call.flag("input_forget") &&
                        (Kind == Cell::lstm || call.flag("linear_before_reset"));

  std::array<AnyTensors, 3> results;
  for (int direction = 0; direction < directions; ++direction) {
    const Sweep sweep(call, Kind, direction,
                      std::span(activations).subspan(direction * usual.size() / directions), x);
    const auto first = [&](int input) {
      return call.has(input) ? like(x, select(swapped(call[input]), 0, direction))
                             : full(call.executor(), {{x.shape()[1], recurrent[2]}, x.dtype()}, 0);
    };
    States states{first(5), Kind == Cell::lstm ? first(6) : AnyTensor()};
    const bool is_reversed = way == "reverse" || direction == 1;
    if (x.shape()[0] == 0) {
      results[0].push_back(narrow(unsqueeze(states[0], 0), 0, 0, 0));
    } else {
      results[0].push_back(is_usual ? sweep.run_whole(states, is_reversed)
                                    : sweep.run_in_steps(states, is_reversed, lengths));
    }
    for (const int i : {0, 1}) results[i + 1].push_back(states[i]);
  }
  // The exporters move the directions next to the features, which is then a view.
  const AnyTensor y = permute(stack(results[0], 2), is_batch_first ? Axes{1, 0, 2, 3} : Axes{0, 2, 1, 3});
  return {y, swapped(stack(results[1], 0)), Kind == Cell::lstm ? swapped(stack(results[2], 0)) : Value()};
}

constexpr Operator table[] = {
    {"RNN", recur<Cell::plain>},
    {"GRU", recur<Cell::gru>},
    {"LSTM", recur<Cell::lstm>},
};

}  // namespace

std::span<const Operator> recurrent_ops() { return table; }

}  // namespace kiln::detail::onnx
