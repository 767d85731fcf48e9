#include "kiln/tensor/quantize.hpp"

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "quantization/int8.hpp"

namespace kiln::detail {

AnyTensor quantize(const AnyTensor& x, std::optional<std::int64_t> axis) {
  if (!is_floating(x.dtype())) fail("quantize: expected a floating dtype, got {}", x.dtype());
  return Int8::encode(x, axis ? wrap_existing_axis("quantize", *axis, x.shape()) : -1);
}

AnyTensor quantized_part(const AnyTensor& x, bool scales) {
  const Int8* const encoded = Int8::in(x);
  if (encoded == nullptr)
    fail("quantized_{}: the tensor of shape {} is not quantized", scales ? "scales" : "values", x.shape());
  return scales ? encoded->scales() : encoded->values();
}

}  // namespace kiln::detail
