#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <kiln/kiln.hpp>
#include <span>
#include <utility>
#include <vector>

/// One for each layer.
using Caches = std::vector<kiln::nn::KvCache<>>;

/// Draws a language model's tokens one after the other. One captured step serves every position.
class Decoder {
 public:
  /// Gives the logits [1, vocabulary] that follow the tokens [1, T], which follow those in the caches.
  using Model = std::function<kiln::Tensor<>(const kiln::Tensor<>& tokens, Caches& caches)>;

  Decoder(Model model, std::size_t layers, std::int64_t capacity, const kiln::SampleOptions& sampling)
      : caches_(layers, kiln::nn::KvCache<>(capacity)),
        draw_([this, own = std::move(model), sampling](const kiln::Tensor<>& tokens) {
          return sample_logits(own(tokens, caches_), sampling).unsqueeze(1);
        }),
        step_(draw_) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  /// How many more tokens the caches can take.
  std::int64_t room() const { return caches_[0].capacity() - caches_[0].length(); }
  /// Forgets all tokens from `length` on. A call of `read` must follow.
  void truncate(std::int64_t length) {
    for (kiln::nn::KvCache<>& cache : caches_) cache.truncate(length);
  }

  /// Reads at least one token, and returns the one that it draws after them.
  std::int64_t read(std::span<const std::int64_t> tokens) {
    // Reading a long prompt in pieces bounds the memory of its activations.
    constexpr std::size_t longest_piece = 256;
    const kiln::NoGrad no_grad;
    for (std::size_t first = 0; first < tokens.size(); first += longest_piece) {
      const auto piece = tokens.subspan(first, std::min(longest_piece, tokens.size() - first));
      last_ = draw_(kiln::tensor(std::vector(piece.begin(), piece.end()), {1, std::ssize(piece)}));
    }
    return last_.item<std::int64_t>();
  }

  /// Reads the token that was drawn last, and returns the next.
  std::int64_t next(bool is_captured = true) {
    const kiln::NoGrad no_grad;
    last_ = is_captured ? step_(last_) : draw_(last_);
    return last_.item<std::int64_t>();
  }

 private:
  using Draw = std::function<kiln::Tensor<>(const kiln::Tensor<>&)>;

  Caches caches_;
  Draw draw_;
  kiln::Captured<Draw> step_;
  kiln::Tensor<> last_;
};
