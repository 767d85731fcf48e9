#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "../common/sampling.hpp"
#include "model.hpp"

namespace gpt2 {

using Tokens = std::vector<std::int64_t>;

/// Continues a prompt of at least one token with up to `count` more, for as long as `take` returns true. When
/// the context is full, it goes on from the latest half.
inline void generate(const Model& model, Tokens tokens, std::int64_t count, const Sampling& sampling,
                     const std::function<bool(std::int64_t)>& take) {
  const kiln::NoGrad no_grad;
  const std::int64_t capacity = std::min(model.config.context, std::ssize(tokens) + count);
  Caches caches(model.h.size(), nn::KvCache<>(capacity));
  std::int64_t unseen = std::min(std::ssize(tokens), capacity);
  for (std::int64_t done = 0; done < count; ++done, unseen = 1) {
    if (caches[0].length() == capacity) {
      for (nn::KvCache<>& cache : caches) cache.clear();
      unseen = (capacity + 1) / 2;
    }
    const Tensor<> input = kiln::tensor(Tokens(tokens.end() - unseen, tokens.end()), {1, unseen});
    tokens.push_back(pick(model.logits(model.features(input, &caches)[{0, -1}]), sampling));
    if (!take(tokens.back())) return;
  }
}

}  // namespace gpt2
