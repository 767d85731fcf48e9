#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "model.hpp"

namespace bdh {

/// Reads one text, of any length, in the memory of the model's state. The model must outlive it.
class Reader {
 public:
  explicit Reader(const Model& model) : model_(model), position_(kiln::tensor(0)) {
    const Config& c = model.config;
    for (std::int64_t layer = 0; layer < c.layers; ++layer)
      layers_.emplace_back(kiln::zeros({1, c.heads, c.neurons(), c.width}));
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() = default;

  /// The logits [256] of what follows these tokens [T], of which there is at least one.
  Tensor<> read(const Tensor<>& tokens) {
    constexpr std::int64_t longest_pass = 512;
    const std::int64_t repeats = model_.config.rollout;
    const bool is_fused = repeats == 1 ? model_.fused.fuses_recurrence() : model_.fused.fuses_rollout();
    const std::int64_t piece = is_fused ? longest_pass / repeats : 1;
    const kiln::NoGrad no_grad;
    Tensor<> logits;
    for (std::int64_t first = 0; first < tokens.size(0); first += piece) {
      const Tensor<> part = tokens.slice(0, first, first + piece);
      logits = part.size(0) == 1 ? advance_by_one_(part) : advance(part);
    }
    return logits;
  }

 private:
  Tensor<> advance(const Tensor<>& tokens) const {
    State state{{}, position_.value()};
    for (const kiln::Cell<>& layer : layers_) state.layers.push_back(layer.value());
    const Tensor<> logits = model_(tokens.unsqueeze(0), &state);
    for (std::size_t i = 0; i < layers_.size(); ++i) layers_[i].set(state.layers[i]);
    position_.set(state.position);
    return logits[{0, -1}];
  }

  const Model& model_;
  std::vector<kiln::Cell<>> layers_;
  kiln::Cell<> position_;
  kiln::Captured<std::function<Tensor<>(const Tensor<>&)>> advance_by_one_{
      [this](const Tensor<>& token) { return advance(token); }};
};

}  // namespace bdh
