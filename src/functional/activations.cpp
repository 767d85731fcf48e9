#include "kiln/functional/activations.hpp"

#include <array>

#include "functions/windows/geometry.hpp"
#include "kiln/ops/autocast.hpp"
#include "kiln/tensor/dropout.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {

AnyTensor threshold(const AnyTensor& x, double threshold, double value) {
  return cast(where(x <= threshold, value, x), x.dtype());
}

AnyTensor hardshrink(const AnyTensor& x, double lambd) { return where(abs(x) <= lambd, 0, x); }

AnyTensor softshrink(const AnyTensor& x, double lambd) {
  if (!(lambd >= 0)) fail("softshrink: expected a lambd of at least 0, got {}", lambd);
  return where(abs(x) <= lambd, 0, x - map(Fn::sign, x) * lambd);
}

AnyTensor tanhshrink(const AnyTensor& x) { return x - map(Fn::tanh, x); }

AnyTensor softmin(const AnyTensor& x, std::int64_t dim) { return softmax(-cast_up(x), dim, false); }

AnyTensor drop_channels(int rank, const AnyTensor& x, double p, bool training) {
  const int leading =
      is_unbatched(std::array{"dropout1d", "dropout2d", "dropout3d"}[rank - 1], x, rank) ? 1 : 2;
  Shape channels = x.shape();
  for (int axis = leading; axis < x.rank(); ++axis) channels = with_size(channels, axis, 1);
  return x * dropout(full_like(x, 1, channels), p, training);
}

AnyTensor alpha_dropout(const AnyTensor& x, double p, bool training) {
  // A dropped element takes the limit of `selu` at minus infinity.
  constexpr double saturation = -1.7580993408473766;
  const AnyTensor kept = dropout(full_like(x, 1), p, training);
  if (!training || p == 0) return x;
  if (p == 1) return x * kept;
  return (where(kept > 0, x, saturation) - saturation * p) /
         std::sqrt((1 - p) * (1 + p * saturation * saturation));
}

}  // namespace kiln::detail
