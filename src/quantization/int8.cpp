#include "quantization/int8.hpp"

#include <utility>

#include "core/overloaded.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/elementwise.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// The scales of the reshaped tensor. They are expanded only over axes that get merged with a scaled axis.
AnyTensor reshaped_scales(const Int8& x, const Shape& to) {
  const Shape& from = x.shape();
  if (from.numel() == 0) return full(x.scales().executor(), {to}, 1);
  Shape spread = x.scales().shape();
  Shape result = to;
  for (int i = 0, j = 0; j < to.rank();) {
    // The shortest runs of axes from i and from j that hold equally many elements.
    const int first_i = i;
    const int first_j = j;
    std::int64_t balance = to[j++];
    for (std::int64_t count = 1; count != balance;) {
      if (count < balance) {
        count *= from[i++];
      } else {
        balance *= to[j++];
      }
    }
    const bool varies = sub_shape(spread, first_i, i).numel() > 1;
    for (int axis = first_i; axis < i && varies; ++axis) spread[axis] = from[axis];
    for (int axis = first_j; axis < j && !varies; ++axis) result[axis] = 1;
  }
  return reshape(expand(x.scales(), spread), result);
}

/// The scales after a view op, or an undefined tensor if the op is not a view.
AnyTensor scales_of_view(const ops::Op& op, const Int8& x) {
  AnyTensor scales = x.scales();
  return std::visit(Overloaded{[&](const ops::Reshape& view) { return reshaped_scales(x, view.shape); },
                               [&](const ops::Permute& view) { return run(view, scales); },
                               [&](const ops::Slice& view) {
                                 return scales.shape()[view.axis] == 1 ? scales : run(view, scales);
                               },
                               [&](const ops::Expand& view) {
                                 while (scales.rank() < view.shape.rank())
                                   scales = unsqueeze(std::move(scales), 0);
                                 return scales;
                               },
                               [](const auto& /*other*/) { return AnyTensor(); }},
                    op);
}

}  // namespace

AnyTensor Int8::make(AnyTensor values, AnyTensor scales, DType dtype) {
  return as_tensor(Ref<Int8>::make(AnyTensors::of(std::move(values), std::move(scales)), dtype));
}

AnyTensor Int8::encode(const AnyTensor& x, int axis) {
  ops::Reduce largest{x.shape().numel() == 0 ? ops::Reduce::Kind::sum : ops::Reduce::Kind::max, {}};
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) largest.axes.insert(other);
  }
  const AnyTensor reals = cast(detail::decode(x), DType::f32);
  AnyTensor scales = detail::run(largest, map(Fn::abs, reals)) / 127;
  // Where a scale is 0 the quotient is NaN, which becomes the integer 0.
  AnyTensor values = cast(clamp(map(Fn::round, reals / scales), -127, 127), DType::i8);
  return make(std::move(values), std::move(scales), x.dtype());
}

AnyTensor Int8::decode() const { return cast(values() * scales(), dtype()); }

AnyTensors Int8::run(const ops::Op& op, std::span<const AnyTensor> inputs) const {
  AnyTensor result = result_of(op, inputs);
  return result.defined() ? AnyTensors::of(std::move(result)) : AnyTensors();
}

AnyTensor Int8::result_of(const ops::Op& op, std::span<const AnyTensor> inputs) const {
  if (std::holds_alternative<ops::Matmul>(op) && inputs.size() == 2 && in(inputs[1]) == this &&
      shape().rank() == 2)
    return detail::run(ops::QuantizedMatmul{}, detail::decode(inputs[0]), values(), scales());
  if (in(inputs[0]) != this) return {};
  if (AnyTensor viewed = scales_of_view(op, *this); viewed.defined())
    return make(detail::run(op, values()), std::move(viewed), dtype());
  if (const auto* const cast = std::get_if<ops::Map>(&op);
      cast != nullptr && cast->fn == Fn::copy && is_floating(cast->dtype))
    return make(values(), scales(), cast->dtype);
  if (!std::holds_alternative<ops::Gather>(op)) return {};
  return detail::decode(with_each_part(
      [&](const AnyTensor& part) { return detail::run(op, expand(part, shape()), inputs[1]); }));
}

}  // namespace kiln::detail
