#pragma once

#include <algorithm>
#include <cstdint>
#include <kiln/kiln.hpp>

struct Sampling {
  /// With 0 it takes the likeliest token.
  double temperature = 0;
  std::int64_t top_k = 40;
};

/// The next token, given its logits.
inline std::int64_t pick(const kiln::Tensor<>& logits, const Sampling& sampling) {
  if (sampling.temperature == 0) return argmax(logits).item<std::int64_t>();
  const auto [best, tokens] = topk(logits.to(kiln::DType::f32), std::min(sampling.top_k, logits.size(0)));
  return tokens[multinomial(softmax(best / sampling.temperature, 0), 1)].item<std::int64_t>();
}
