#pragma once

#include <cstdint>
#include <kiln/kiln.hpp>
#include <utility>
#include <vector>

// BDH, the "Dragon Hatchling": a language model whose attention is a linear recurrence over sparse neurons.
namespace bdh {

using kiln::Tensor;
namespace nn = kiln::nn;

/// The tokens are bytes.
inline constexpr std::int64_t vocabulary = 256;

/// How a layer tells near tokens from far ones.
enum class Positions : std::uint8_t { decay, rotary };

struct Config {
  std::int64_t layers = 6;
  std::int64_t width = 256;
  std::int64_t heads = 4;
  std::int64_t multiplier = 4;
  double dropout = 0.1;
  Positions positions = Positions::decay;
  /// How often each token goes through the network.
  std::int64_t rollout = 1;

  /// Of one head.
  std::int64_t neurons() const { return multiplier * width / heads; }

  friend bool operator==(const Config&, const Config&) = default;
};

/// These change the speed, and not the result.
struct FusedKernels {
  bool enabled = false;
  bool recurrent = true;
  bool rollout = false;

  bool fuses_recurrence() const { return enabled && recurrent; }
  bool fuses_rollout() const { return fuses_recurrence() && rollout; }

  friend bool operator==(const FusedKernels&, const FusedKernels&) = default;
};

/// All that the model remembers of the tokens so far. An empty one stands for none.
struct State {
  /// For each layer, [B, H, N, D].
  std::vector<Tensor<>> layers;
  /// The number of tokens, as an i64 without axes.
  Tensor<> position;
};

/// `linear_recurrence` as the loop that defines it, for at least one step.
inline kiln::RecurrenceResult<> looped_recurrence(const Tensor<>& query, const Tensor<>& key,
                                                  const Tensor<>& value, Tensor<> state,
                                                  const Tensor<>& decay) {
  const kiln::DType wide = query.dtype() == kiln::DType::f64 ? kiln::DType::f64 : kiln::DType::f32;
  if (!state.defined()) {
    state = kiln::zeros({query.size(0), query.size(1), query.size(3), value.size(3)},
                        {.dtype = wide, .device = query.device()});
  }
  std::vector<Tensor<>> outputs;
  for (std::int64_t t = 0; t < query.size(2); ++t) {
    const auto row = [&](const Tensor<>& x) { return narrow(x, 2, t, 1).to(wide); };
    outputs.push_back(sum(row(query).transpose(2, 3) * state, 2, /*keepdim=*/true));
    state = std::move(state) + row(key).transpose(2, 3) * row(value);
    if (decay.defined()) state = std::move(state) * decay.reshape({-1, 1, 1});
  }
  return {cat(outputs, 2).to(query.dtype()), std::move(state)};
}

struct Model {
  Config config;
  FusedKernels fused;
  nn::Embedding<> embed;
  nn::Parameter<> enc, enc_v, dec, head;
  nn::Dropout<> dropout;
  KILN_MODULE(embed, enc, enc_v, dec, head, dropout);

  explicit Model(const Config& c, const FusedKernels& kernels = {})
      : config(c),
        fused(kernels),
        embed(vocabulary, c.width),
        enc(initial({c.heads, c.width, c.neurons()})),
        enc_v(initial({c.heads, c.width, c.neurons()})),
        dec(initial({c.heads * c.neurons(), c.width})),
        head(initial({c.width, vocabulary})),
        dropout{c.dropout} {}

  /// The logits [B, T, 256] for tokens [B, T]. With a state, they follow its tokens and are added to it.
  Tensor<> operator()(const Tensor<>& tokens, State* state = nullptr) const {
    Tensor<> positions = kiln::arange(tokens.size(1), {.device = tokens.device()});
    if (state != nullptr) {
      if (state->position.defined()) positions = positions + state->position;
      state->position = positions[-1] + 1;
    }
    return matmul(roll_out(tokens, positions, state), head.value());
  }

  Tensor<> loss(const Tensor<>& tokens, const Tensor<>& targets) const {
    return cross_entropy((*this)(tokens).flatten(0, 1), targets.flatten());
  }

 private:
  static Tensor<> initial(const kiln::Shape& shape) { return 0.02 * kiln::randn(shape); }

  Tensor<> norm(Tensor<> x) const { return layer_norm(std::move(x), {config.width}); }

  /// Undefined with rotary positions.
  Tensor<> decay(const kiln::Device& device) const {
    if (config.positions != Positions::decay) return {};
    const Tensor<> heads = kiln::arange(config.heads, {.dtype = kiln::DType::f32, .device = device});
    return exp(-pow(2, -heads / config.heads));
  }

  /// The features [B, T, D] after each token's last pass.
  Tensor<> roll_out(const Tensor<>& tokens, const Tensor<>& positions, State* state) const {
    const std::int64_t repeats = config.rollout;
    if (repeats == 1) return pass(tokens, positions, state);
    if (fused.fuses_rollout()) {
      return pass(repeat_interleave(tokens, repeats, 1), repeat_interleave(positions, repeats, 0), state)
          .slice(1, repeats - 1, {}, repeats);
    }
    State own;
    std::vector<Tensor<>> features(tokens.size(1));
    for (std::int64_t t = 0; t < tokens.size(1); ++t) {
      for (std::int64_t k = 0; k < repeats; ++k)
        features[t] =
            pass(narrow(tokens, 1, t, 1), narrow(positions, 0, t, 1), state != nullptr ? state : &own);
    }
    return cat(features, 1);
  }

  /// Without a `memory` the last state is dropped at once, and so never computed.
  Tensor<> attend(const Tensor<>& query, const Tensor<>& value, const Tensor<>& decays,
                  Tensor<>* memory) const {
    Tensor<> first = memory != nullptr ? std::move(*memory) : Tensor<>();
    auto [context, last] = fused.fuses_recurrence()
                               ? linear_recurrence(query, query, value, std::move(first), decays)
                               : looped_recurrence(query, query, value, std::move(first), decays);
    if (memory != nullptr) *memory = std::move(last);
    return std::move(context);
  }

  /// Once through all layers.
  Tensor<> pass(const Tensor<>& tokens, const Tensor<>& positions, State* state) const {
    if (state != nullptr) state->layers.resize(config.layers);
    const Tensor<> decays = decay(tokens.device());
    Tensor<> x = norm(embed(tokens)).unsqueeze(1);
    for (std::int64_t layer = 0; layer < config.layers; ++layer) {
      const Tensor<> neurons = relu(matmul(x, enc.value()));
      const Tensor<> query = config.positions == Positions::rotary
                                 ? rotary_embedding(neurons, positions, {.base = 65536, .interleaved = true})
                                 : neurons;
      Tensor<> context = attend(query, x, decays, state != nullptr ? &state->layers[layer] : nullptr);
      const Tensor<> y = dropout(neurons * relu(matmul(norm(std::move(context)), enc_v.value())));
      x = norm(x + norm(matmul(y.transpose(1, 2).flatten(2).unsqueeze(1), dec.value())));
    }
    return x.squeeze(1);
  }
};

}  // namespace bdh
