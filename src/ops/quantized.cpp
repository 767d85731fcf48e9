#include "ops/quantized.hpp"

#include <algorithm>
#include <utility>

#include "core/overloaded.hpp"
#include "core/shape_math.hpp"
#include "ops/fuses.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// The scales of the reshaped tensor. They are repeated only over axes that the reshape mixes with theirs.
AnyTensor reshaped_scales(const Quantized& x, const Shape& to) {
  const Shape& from = x.shape();
  if (from.numel() == 0) return full(x.scales.executor(), {to}, 1);
  Shape spread = x.scales.shape();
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
  return reshape(expand(x.scales, spread), result);
}

/// Undefined if the op is no view.
AnyTensor scales_of_view(const ops::Op& op, const Quantized& x) {
  AnyTensor scales = x.scales;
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

/// `a @ b` for matrices, with no more than a small part of b ever in memory as reals.
AnyTensor multiply(const AnyTensor& a, const AnyTensor& b) {
  // Up to here a product is bound by reading b, and one fused sum reads it as bytes.
  constexpr std::int64_t few_rows = 4;
  constexpr std::int64_t part_elements = 1 << 20;
  Executor& executor = a.executor();
  if (a.shape()[0] <= few_rows && fuses(executor)) {
    // Or what computes `a` would fuse into the sum too, and run once for each column.
    flush(executor);
    const AnyTensor columns = transpose(b, 0, 1);
    const Quantized& parts = Quantized::of(columns);
    const bool is_factor = parts.scales.shape()[1] == 1;
    AnyTensor sums = sum(unsqueeze(widen(a), 1) * (is_factor ? parts.values : widen(columns)), 2);
    return cast(is_factor ? std::move(sums) * squeeze(parts.scales, 1) : std::move(sums), a.dtype());
  }
  const std::int64_t width =
      std::max<std::int64_t>(part_elements / std::max<std::int64_t>(b.shape()[0], 1), 1);
  AnyTensors parts;
  for (std::int64_t first = 0; first < b.shape()[1] || parts.empty(); first += width) {
    parts.push_back(run(ops::Matmul{}, a, dequantize(slice(b, 1, first, first + width, 1))));
    // Or fusion would dequantize many parts in one launch.
    flush(executor);
  }
  return parts.size() == 1 ? parts[0] : cat(parts, 1);
}

/// Undefined unless the op has a better way than dequantizing its inputs.
AnyTensor run_on_parts(const ops::Op& op, std::span<AnyTensor> inputs) {
  if (const auto* const product = std::get_if<ops::Matmul>(&op);
      product != nullptr && inputs.size() == 2 && inputs[1].is_quantized() && inputs[1].rank() == 2)
    return multiply(dequantize(inputs[0]), inputs[1]);
  if (!inputs[0].is_quantized()) return {};

  const Quantized& x = Quantized::of(inputs[0]);
  if (AnyTensor scales = scales_of_view(op, x); scales.defined())
    return Quantized::make(run(op, x.values), std::move(scales), x.dtype());
  if (const auto* const map = std::get_if<ops::Map>(&op);
      map != nullptr && map->fn == Fn::copy && is_floating(map->dtype))
    return Quantized::make(x.values, x.scales, map->dtype);
  if (std::holds_alternative<ops::Gather>(op)) {
    return dequantize(
        x.with_each_part([&](const AnyTensor& part) { return run(op, expand(part, x.shape()), inputs[1]); }));
  }
  return {};
}

}  // namespace

Quantized::Quantized(AnyTensor integers, AnyTensor factors, DType dtype)
    : Value({integers.shape(), dtype}), values(std::move(integers)), scales(std::move(factors)) {
  is_quantized_ = true;
}

AnyTensor Quantized::make(AnyTensor integers, AnyTensor factors, DType dtype) {
  Executor& executor = integers.executor();
  return {Ref<Quantized>::make(std::move(integers), std::move(factors), dtype), executor};
}

AnyTensor Quantized::marked(bool for_leaf) const {
  const auto copy = Ref<Quantized>::make(values, scales, dtype());
  copy->stands_for_leaf = for_leaf;
  return {copy, values.executor()};
}

AnyTensor dequantize(AnyTensor x) {
  if (!x.is_quantized()) return x;
  const Quantized& parts = Quantized::of(x);
  return cast(parts.values * parts.scales, x.dtype());
}

Handles run_quantized(Executor& executor, const ops::Call& call, std::span<AnyTensor> inputs) {
  if (const AnyTensor result = run_on_parts(call.op, inputs); result.defined()) return {result.stored()};
  for (AnyTensor& input : inputs) input = dequantize(std::move(input));
  ops::Call plain{call.op, {}};
  return run(executor, plain, inputs);
}

}  // namespace kiln::detail
