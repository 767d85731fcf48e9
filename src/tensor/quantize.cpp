#include "kiln/tensor/quantize.hpp"

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/elementwise.hpp"
#include "ops/operators.hpp"
#include "ops/quantized.hpp"

namespace kiln::detail {

AnyTensor quantize(const AnyTensor& x, std::optional<std::int64_t> axis) {
  if (!is_floating(x.dtype())) fail("quantize: expected a floating dtype, got {}", x.dtype());
  const int kept = axis ? wrap_existing_axis("quantize", *axis, x.shape()) : -1;
  ops::Reduce largest{x.shape().numel() == 0 ? ops::Reduce::Kind::sum : ops::Reduce::Kind::max, {}};
  for (int other = 0; other < x.rank(); ++other) {
    if (other != kept) largest.axes.insert(other);
  }
  const AnyTensor reals = cast(dequantize(x), DType::f32);
  AnyTensor scales = run(largest, map(Fn::abs, reals)) / 127;
  // Where a scale is 0 the quotient is NaN, which becomes the integer 0.
  AnyTensor values = cast(clamp(map(Fn::round, reals / scales), -127, 127), DType::i8);
  return Quantized::make(std::move(values), std::move(scales), x.dtype());
}

AnyTensor quantized_part(const AnyTensor& x, bool scales) {
  if (!x.is_quantized())
    fail("quantized_{}: the tensor of shape {} is not quantized", scales ? "scales" : "values", x.shape());
  return scales ? Quantized::of(x).scales : Quantized::of(x).values;
}

}  // namespace kiln::detail
