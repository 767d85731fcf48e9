#include "vulkan/matmul/products.hpp"

#include <optional>

namespace kiln::detail::vulkan {
namespace {

using runtime::ArrayRef;

/// The strides of `layout` as [batch, rows, columns], if it has such strides. That of an axis of size 1 is 0.
std::optional<Strides> matrix_strides(const Layout& layout, const Shape& shape) {
  std::optional<Layout> view = layout.reshaped(shape);
  if (!view) return std::nullopt;
  for (int axis = 0; axis < shape.rank(); ++axis) view->strides[axis] *= shape[axis] > 1 ? 1 : 0;
  return view->strides;
}

/// Replaces `operand` with a dense copy if no strides describe it as `shape`.
Strides make_readable(runtime::Engine& engine, ArrayRef& operand, const Shape& shape) {
  if (const std::optional<Strides> strides = matrix_strides(operand->layout(), shape)) return *strides;
  operand = engine.densify(operand, row_major(operand->shape().rank()), operand->dtype());
  return *matrix_strides(operand->layout(), shape);
}

}  // namespace

runtime::Arrays run_matmul(Products& products, runtime::Engine& engine, const ops::Call& call,
                           const ops::Matmul& op, std::span<const ArrayRef> inputs) {
  const TensorSpec& result = call.results[0];
  if (!suits_products(result, inputs)) return {};
  std::int64_t m = result.shape[-2];
  const std::int64_t n = result.shape[-1];
  const std::int64_t depth = inputs[0]->shape()[-1];
  std::int64_t batch = result.shape.numel() / (m * n);

  runtime::Arrays operands{inputs[0], inputs[1]};
  Strides addend{0, 0, 0};
  if (inputs.size() > 2) {
    const std::optional<Strides> strides =
        matrix_strides(inputs[2]->layout().expanded(result.shape), {batch, m, n});
    if (!strides) return {};
    addend = *strides;
    operands.push_back(inputs[2]);
  }
  const Strides a = make_readable(engine, operands[0], {batch, m, depth});
  const Strides b = make_readable(engine, operands[1], {batch, depth, n});
  // One tall product wastes less at the edges of its tiles than many short ones.
  const bool is_plain = op.triangle == ops::Matmul::Triangle::none;
  if (is_plain && b[0] == 0 && m > 1 && a[0] == m * a[1] && addend[0] == m * addend[1])
    m *= std::exchange(batch, 1);

  ArrayRef output = engine.allocate(result, row_major(result.shape.rank()));
  ProductParameters product{.a = matrix_of(a[1], a[2], batch > 1 ? a[0] : 0),
                            .b = matrix_of(b[2], b[1], b[0]),
                            .result = matrix_of(n, 1, m * n),
                            .m = static_cast<std::int32_t>(m),
                            .n = static_cast<std::int32_t>(n),
                            .depth = static_cast<std::int32_t>(depth),
                            .batch = static_cast<std::int32_t>(batch)};
  if (inputs.size() > 2) product.addend = matrix_of(addend[1], addend[2], addend[0]);
  const ProductForm form{.dtype = result.dtype,
                         .a_runs_along_k = a[2] == 1 || a[1] != 1,
                         .b_runs_along_k = b[1] == 1 || b[2] != 1,
                         .has_addend = inputs.size() > 2,
                         .has_relu = op.activation == ops::Matmul::Activation::relu,
                         .triangle = op.triangle};
  const auto list = [&] { return runtime::rank_candidates(products.estimates("tiles", form, {product})); };
  if (!engine.tuner().run({engine, call, operands, *output}, list)) return {};
  return runtime::Arrays::of(std::move(output));
}

}  // namespace kiln::detail::vulkan
