#include "quantization/grouped.hpp"

#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/composite/grouped.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

void Grouped::check(const TensorSpec& spec, Form form, std::span<const TensorSpec> parts) {
  const auto [words, scales] = std::pair(parts[0], parts[1]);
  const auto suits = [&](const Shape& stored, const Shape& groups) {
    const int axis = form.is_transposed ? 1 : 0;
    if ((form.bits != 4 && form.bits != 8) || spec.shape.rank() < 2 || spec.shape.numel() == 0 ||
        (form.is_transposed && spec.shape.rank() != 2) || stored.rank() != 2 || groups.rank() != 2 ||
        stored[0] != spec.shape[axis] || groups[0] != stored[0] || stored.numel() == 0 || groups[1] == 0 ||
        stored[1] % groups[1] != 0)
      return false;
    const std::int64_t size = group_size_of(form.bits, stored, groups);
    return size % least_group_size == 0 && ceil_div(spec.shape.numel() / stored[0], size) == groups[1];
  };
  if (!is_floating(spec.dtype) || words.dtype != DType::i32 || compute_type(scales.dtype) != DType::f32 ||
      !suits(words.shape, scales.shape) ||
      (parts.size() > 2 && parts[2] != TensorSpec{scales.shape, DType::u8})) {
    fail("words of {} {} and scales of {} {} do not make a {}-bit tensor of {} {}", words.dtype, words.shape,
         scales.dtype, scales.shape, form.bits, spec.dtype, spec.shape);
  }
}

std::int64_t Grouped::depth() const { return drop_axis(shape(), row_axis()).numel(); }

AnyTensor Grouped::shaped(AnyTensor rows) const {
  rows = slice(flatten(std::move(rows), 1, -1), 1, 0, depth(), 1);
  return form_.is_transposed ? transpose(std::move(rows), 0, 1) : reshape(std::move(rows), shape());
}

AnyTensor Grouped::integers() const {
  return shaped(cast(centred_integers(form_.bits, spread_over_groups(parts())), DType::i16));
}

AnyTensor Grouped::scales() const {
  const Shape& groups = parts()[1].shape();
  const std::int64_t size = group_size_of(form_.bits, parts()[0].shape(), groups);
  return shaped(expand(unsqueeze(widen(parts()[1]), 2), concat_shapes(groups, size)));
}

AnyTensor Grouped::decode() const {
  return shaped(dequantized(form_.bits, spread_over_groups(parts()), depth(), dtype()));
}

AnyTensors Grouped::run(const ops::Op& op, std::span<const AnyTensor> inputs) const {
  AnyTensor result = result_of(op, inputs);
  return result.defined() ? AnyTensors::of(std::move(result)) : AnyTensors();
}

AnyTensor Grouped::result_of(const ops::Op& op, std::span<const AnyTensor> inputs) const {
  const bool is_matrix = shape().rank() == 2;
  if (std::holds_alternative<ops::Matmul>(op) && inputs.size() == 2 && in(inputs[1]) == this && is_matrix) {
    AnyTensors operands{detail::decode(inputs[0])};
    for (const AnyTensor& part : parts()) operands.push_back(part);
    const ops::GroupedMatmul product{form_.bits, depth(), !form_.is_transposed};
    return std::move(detail::run(operands[0].executor(), product, operands)[0]);
  }
  if (in(inputs[0]) != this) return {};
  if (const auto* const view = std::get_if<ops::Permute>(&op); view != nullptr && is_matrix) {
    if (view->axes[0] == 0) return inputs[0];
    return make({{shape()[1], shape()[0]}, dtype()}, {form_.bits, !form_.is_transposed}, parts());
  }
  if (const auto* const view = std::get_if<ops::Slice>(&op);
      view != nullptr && view->axis == row_axis() && view->length > 0) {
    AnyTensors rows;
    for (const AnyTensor& part : parts())
      rows.push_back(detail::run(ops::Slice{0, view->start, view->length, view->step}, part));
    return make({with_size(shape(), row_axis(), view->length), dtype()}, form_, std::move(rows));
  }
  if (const auto* const cast = std::get_if<ops::Map>(&op);
      cast != nullptr && cast->fn == Fn::copy && is_floating(cast->dtype))
    return make({shape(), cast->dtype}, form_, parts());
  const auto* const gather = std::get_if<ops::Gather>(&op);
  const bool picks_rows = gather != nullptr && gather->axis == 0 && is_matrix && !form_.is_transposed &&
                          inputs[1].rank() == 2 && inputs[1].shape()[1] == depth();
  return picks_rows ? gather_rows(*gather, inputs[1]) : AnyTensor();
}

AnyTensor Grouped::gather_rows(const ops::Gather& op, AnyTensor index) const {
  AnyTensors spread = spread_over_groups(parts());
  const Shape all = with_size(spread[0].shape(), 3, integers_per_word(form_.bits));
  const std::int64_t count = index.shape()[0];
  if (const std::int64_t padding = drop_axis(all, 0).numel() - depth(); padding > 0) {
    AnyTensors pieces{index, expand(slice(index, 1, 0, 1, 1), {count, padding})};
    index = cat(pieces, 1);
  }
  index = reshape(std::move(index), with_size(all, 0, count));
  for (AnyTensor& part : spread) part = detail::run(op, expand(std::move(part), all), index);
  return dequantized(form_.bits, spread, depth(), dtype());
}

}  // namespace kiln::detail
