#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "../common/decoder.hpp"
#include "model.hpp"

namespace gpt2 {

using Tokens = std::vector<std::int64_t>;

inline Decoder decoder_of(const Model& model, std::int64_t capacity, const kiln::SampleOptions& sampling) {
  const auto logits = [&model](const Tensor<>& tokens, Caches& caches) {
    return model.logits(model.features(tokens, &caches).select(1, -1));
  };
  return {logits, model.h.size(), capacity, sampling};
}

/// Continues a prompt of at least one token with up to `count` more, for as long as `take` returns true. When
/// the context is full, it goes on from the latest half.
inline void generate(const Model& model, Tokens tokens, std::int64_t count,
                     const kiln::SampleOptions& sampling, const std::function<bool(std::int64_t)>& take) {
  const std::int64_t capacity = std::min(model.config.context, std::ssize(tokens) + count);
  Decoder decoder = decoder_of(model, capacity, sampling);
  const auto restart = [&](std::int64_t kept) {
    decoder.truncate(0);
    return decoder.read(std::span(tokens).last(kept));
  };
  for (std::int64_t done = 0; done < count; ++done) {
    if (done == 0) {
      tokens.push_back(restart(std::min(std::ssize(tokens), capacity)));
    } else {
      tokens.push_back(decoder.room() > 0 ? decoder.next() : restart((capacity + 1) / 2));
    }
    if (!take(tokens.back())) return;
  }
}

}  // namespace gpt2
