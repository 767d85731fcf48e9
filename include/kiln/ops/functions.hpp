#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"
#include "kiln/ops/options.hpp"

// The compiled bodies of the public functions, which document them. They turn PyTorch's conventions (negative
// axes, promotion, broadcasting, defaults) into descriptors.
namespace kiln::detail {

using ops::Fn;

AnyTensor full(Executor& executor, const TensorSpec& spec, Scalar value);
AnyTensor arange(Executor& executor, Scalar start, Scalar end, Scalar step, std::optional<DType> dtype);
/// The dtype of a tensor that is made from `value` alone.
DType default_dtype(Scalar value);
/// Whether `value` survives conversion to `dtype`, apart from losing its fraction or its last digits.
bool fits(Scalar value, DType dtype);

AnyTensor map(Fn fn, Operand a);
AnyTensor map(Fn fn, Operand a, Operand b);
AnyTensor where(AnyTensor condition, Operand a, Operand b);
AnyTensor cast(AnyTensor x, DType dtype);
/// Decodes an `Encoded` tensor, such as a quantized one. A plain tensor is returned unchanged.
AnyTensor decode(AnyTensor x);
/// `x = fn(x, other)`, keeping x's shape and dtype. After an error in the arguments `x` is unchanged.
void map_assign(Fn fn, AnyTensor& x, Operand other);

AnyTensor reduce(ops::Reduce::Kind kind, AnyTensor x, const Axes& axes, bool keepdim);
AnyTensor sum(AnyTensor x, const Axes& axes = {}, bool keepdim = false);
/// Sums over the axes along which `shape` was broadcast to x's.
AnyTensor sum_to(AnyTensor x, const Shape& shape);
AnyTensor all(AnyTensor x, const Axes& axes, bool keepdim);
AnyTensor any(AnyTensor x, const Axes& axes, bool keepdim);

std::int64_t size(const AnyTensor& x, std::int64_t dim);
AnyTensor reshape(AnyTensor x, const Shape& shape);
AnyTensor flatten(AnyTensor x, std::int64_t start_dim, std::int64_t end_dim);
AnyTensor squeeze(AnyTensor x, const Axes& dims);
AnyTensor unsqueeze(AnyTensor x, std::int64_t dim);
AnyTensor permute(AnyTensor x, const Axes& dims);
AnyTensor transpose(AnyTensor x, std::int64_t dim0, std::int64_t dim1);
AnyTensor matrix_transpose(AnyTensor x);
AnyTensor unflatten(AnyTensor x, std::int64_t dim, const Shape& sizes);
AnyTensor expand(AnyTensor x, const Shape& shape);
AnyTensor slice(AnyTensor x, std::int64_t dim, std::optional<std::int64_t> start,
                std::optional<std::int64_t> end, std::int64_t step);
AnyTensor select(AnyTensor x, std::int64_t dim, std::int64_t index);

AnyTensor slice_scatter(AnyTensor x, AnyTensor source, std::int64_t dim, std::optional<std::int64_t> start,
                        std::optional<std::int64_t> end, std::int64_t step);
AnyTensor cat(std::span<AnyTensor> parts, std::int64_t dim);
AnyTensor stack(std::span<AnyTensor> parts, std::int64_t dim);
AnyTensor gather(AnyTensor x, std::int64_t dim, AnyTensor index);
AnyTensor index_select(AnyTensor x, std::int64_t dim, AnyTensor index);
AnyTensor scatter_add(AnyTensor x, std::int64_t dim, AnyTensor index, AnyTensor source);

// In the next four functions, an undefined bias means none, and `rank` counts the spatial axes.
AnyTensor matmul(AnyTensor a, AnyTensor b);
AnyTensor linear(AnyTensor x, AnyTensor weight, AnyTensor bias);
AnyTensor conv(int rank, AnyTensor x, AnyTensor weight, AnyTensor bias, const ConvOptions& options);
AnyTensor max_pool(int rank, AnyTensor x, const Sizes& kernel_size, const MaxPoolOptions& options);
/// `sizes` with one entry for each of `rank` axes, none below `least`.
Sizes per_axis(std::string_view op, std::string_view option, const Sizes& sizes, int rank,
               std::int64_t least);

AnyTensor softmax(AnyTensor x, std::int64_t dim, bool log);
AnyTensor cross_entropy(AnyTensor logits, AnyTensor target, AnyTensor weight, std::int64_t ignore_index,
                        Reduction reduction, double label_smoothing);

}  // namespace kiln::detail
