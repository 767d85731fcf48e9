#include "kiln/tensor/dropout.hpp"

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/operators.hpp"
#include "tensor/random_stream.hpp"

namespace kiln::detail {

RandomWords take_dropout_words(Executor& executor, std::int64_t count) {
  RandomWords words = take_random_words(executor, count);
  // Mix the rank into the high bits, since applications often vary the seed's low bits by rank.
  if (const std::int64_t rank = dropout_stream; rank != 0)
    words.seed = map(Fn::bitwise_xor, std::move(words.seed), rank << 40);
  return words;
}

AnyTensor dropout(AnyTensor x, double p, bool training) {
  if (!(p >= 0 && p <= 1)) fail("dropout: expected a probability from 0 to 1, got {}", p);
  if (!training || p == 0) return x;
  if (!is_floating(x.dtype())) fail("dropout: expected a floating dtype, got {}", x.dtype());
  // The draws are f32 whatever x is, since a half type has too few values for a small `p`.
  const ops::Random draws{{x.shape(), DType::f32}};
  check_spec("dropout", draws.spec);
  auto [seed, offset] = take_dropout_words(x.executor(), x.shape().numel());
  AnyTensor is_kept = map(Fn::ge, run(draws, std::move(seed), std::move(offset)), p);
  return std::move(x) * std::move(is_kept) * (p == 1 ? 0 : 1 / (1 - p));
}

}  // namespace kiln::detail
