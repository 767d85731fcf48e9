#include "kiln/tensor/quantize.hpp"

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "quantization/grouped.hpp"
#include "quantization/int8.hpp"

namespace kiln::detail {
namespace {

AnyTensor floating(const AnyTensor& x) {
  if (!is_floating(x.dtype())) fail("quantize: expected a floating dtype, got {}", x.dtype());
  return x;
}

}  // namespace

AnyTensor quantize(const AnyTensor& x, std::optional<std::int64_t> axis) {
  return Int8::encode(floating(x), axis ? wrap_existing_axis("quantize", *axis, x.shape()) : -1);
}

AnyTensor quantize(const AnyTensor& x, const QuantizeOptions& options) {
  return Grouped::encode(floating(x), options);
}

AnyTensor quantized_part(const AnyTensor& x, bool scales) {
  if (const Grouped* const grouped = Grouped::in(x)) return scales ? grouped->scales() : grouped->integers();
  const Int8* const encoded = Int8::in(x);
  if (encoded == nullptr)
    fail("quantized_{}: the tensor of shape {} is not quantized", scales ? "scales" : "values", x.shape());
  return scales ? encoded->scales() : encoded->values();
}

}  // namespace kiln::detail
