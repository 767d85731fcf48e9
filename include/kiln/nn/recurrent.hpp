#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/nn/init.hpp"
#include "kiln/nn/module.hpp"

namespace kiln {
namespace nn {

template <class B = Default>
struct RecurrentOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  /// Whether sequences are [N, L, features], and not [L, N, features]. States are [layers * directions, N,
  /// features] either way.
  bool batch_first = false;
  /// The dropout probability between the layers, in training.
  double dropout = 0;
  bool bidirectional = false;
  /// If not 0, an LSTM projects its hidden state to this many features.
  std::int64_t proj_size = 0;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

}  // namespace nn

namespace detail {

/// A recurrent network apart from its parameters.
struct RecurrentNetwork {
  /// The name and initial value of each parameter, in the order that `run` takes them.
  std::vector<std::pair<std::string, Initial>> make_weights(const Maker& maker) const;
  /// Returns the output, the hidden state and an LSTM's cell state. Undefined initial states are zeros.
  std::array<AnyTensor, 3> run(AnyTensor x, std::array<AnyTensor, 2> states,
                               const std::vector<AnyTensor>& weights, bool is_training) const;

  const char* name() const {
    return is_cell ? (is_lstm ? "LstmCell" : "GruCell") : (is_lstm ? "Lstm" : "Gru");
  }
  std::int64_t output_size() const { return projection > 0 ? projection : hidden_size; }

  bool is_lstm;
  std::int64_t input_size;
  std::int64_t hidden_size;
  std::int64_t layers;
  std::int64_t directions;
  std::int64_t projection;
  bool has_bias;
  bool batch_first;
  double dropout;
  /// Whether it takes one step, so that no tensor has an axis of steps or layers.
  bool is_cell;
};

/// Parameters whose names are known only at run time.
template <class B>
struct NamedParameters {
  using value_type = nn::Parameter<B>;  // For `BackendOf`.

  void list_in(Inventory& inventory, const std::string& path) const {
    for (const auto& [name, parameter] : all) inventory.add<B>(parameter, child_path(path, name));
  }

  std::vector<std::pair<std::string, nn::Parameter<B>>> all;
};

template <class B>
class Recurrent {
  RecurrentNetwork network_;
  NamedParameters<B> weights_;
  nn::Mode mode_;

 public:
  KILN_MODULE(weights_, mode_);

 protected:
  Recurrent(bool is_lstm, std::int64_t input_size, std::int64_t hidden_size, const nn::RecurrentOptions<B>& o,
            bool is_cell = false)
      : network_{is_lstm,     input_size, hidden_size,   o.num_layers, o.bidirectional ? 2 : 1,
                 o.proj_size, o.bias,     o.batch_first, o.dropout,    is_cell} {
    for (auto& [name, value] : network_.make_weights(Maker::of<B>(network_.name(), o)))
      weights_.all.emplace_back(name, make_parameter<B>(std::move(value)));
  }

  std::array<AnyTensor, 3> run(const Tensor<B>& x, const Tensor<B>& h, const Tensor<B>& c) const {
    std::vector<AnyTensor> values;
    values.reserve(weights_.all.size());
    for (const auto& [name, parameter] : weights_.all) values.push_back(erase(parameter.value()));
    return network_.run(erase(x), {erase(h), erase(c)}, values, mode_.is_training());
  }
};

}  // namespace detail

// The parameters of these layers have PyTorch's names, such as "weight_ih_l0", in `nn::named_parameters`. A
// sequence may also be unbatched, [L, features]. Omitted states are zeros.
namespace nn {

/// PyTorch's `LSTM`.
template <class B = Default>
class Lstm : public detail::Recurrent<B> {
 public:
  /// The last layer's output at every step, and each layer's last states.
  struct Result {
    Tensor<B> output, h, c;
  };

  Lstm(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions<B>& options = {})
      : detail::Recurrent<B>(true, input_size, hidden_size, options) {}

  Result operator()(const Tensor<B>& x, const Tensor<B>& h = {}, const Tensor<B>& c = {}) const {
    const auto results = this->run(x, h, c);
    return {detail::typed<B>(results[0]), detail::typed<B>(results[1]), detail::typed<B>(results[2])};
  }
};

/// PyTorch's `GRU`.
template <class B = Default>
class Gru : public detail::Recurrent<B> {
 public:
  /// The last layer's output at every step, and each layer's last state.
  struct Result {
    Tensor<B> output, h;
  };

  Gru(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions<B>& options = {})
      : detail::Recurrent<B>(false, input_size, hidden_size, options) {}

  Result operator()(const Tensor<B>& x, const Tensor<B>& h = {}) const {
    const auto results = this->run(x, h, {});
    return {detail::typed<B>(results[0]), detail::typed<B>(results[1])};
  }
};

template <class B = Default>
struct RecurrentCellOptions {
  bool bias = true;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// One step of an `Lstm`, on [N, features] or [features]. Its parameters have names such as "weight_ih".
template <class B = Default>
class LstmCell : public detail::Recurrent<B> {
 public:
  struct Result {
    Tensor<B> h, c;
  };

  LstmCell(std::int64_t input_size, std::int64_t hidden_size, const RecurrentCellOptions<B>& o = {})
      : detail::Recurrent<B>(true, input_size, hidden_size,
                             {.bias = o.bias, .device = o.device, .dtype = o.dtype}, true) {}

  Result operator()(const Tensor<B>& x, const Tensor<B>& h = {}, const Tensor<B>& c = {}) const {
    const auto results = this->run(x, h, c);
    return {detail::typed<B>(results[1]), detail::typed<B>(results[2])};
  }
};

/// One step of a `Gru`, which returns the next state.
template <class B = Default>
class GruCell : public detail::Recurrent<B> {
 public:
  GruCell(std::int64_t input_size, std::int64_t hidden_size, const RecurrentCellOptions<B>& o = {})
      : detail::Recurrent<B>(false, input_size, hidden_size,
                             {.bias = o.bias, .device = o.device, .dtype = o.dtype}, true) {}

  Tensor<B> operator()(const Tensor<B>& x, const Tensor<B>& h = {}) const {
    return detail::typed<B>(this->run(x, h, {})[1]);
  }
};

}  // namespace nn
}  // namespace kiln
