#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "kiln/ops/functions.hpp"
#include "kiln/ops/subscript.hpp"

// The compiled bodies of the functions that pick, place and rearrange elements.
namespace kiln::detail {

AnyTensor scatter(AnyTensor x, std::int64_t dim, AnyTensor index, Operand source);
AnyTensor index_add(AnyTensor x, std::int64_t dim, AnyTensor index, AnyTensor source, Scalar alpha);
AnyTensor one_hot(AnyTensor classes, std::int64_t count);
AnyTensor nonzero(AnyTensor x);
AnyTensor masked_select(AnyTensor x, AnyTensor mask);

AnyTensor subscript(AnyTensor x, std::span<const Subscript> subscripts);
AnyTensor index_put(AnyTensor x, std::span<const Subscript> subscripts, Operand values, bool accumulates,
                    std::string_view op);

AnyTensor narrow(AnyTensor x, std::int64_t dim, std::int64_t start, std::int64_t length);
AnyTensors split(const AnyTensor& x, std::int64_t size, std::int64_t dim);
AnyTensors split(const AnyTensor& x, std::span<const std::int64_t> sizes, std::int64_t dim);
AnyTensors chunk(const AnyTensor& x, std::int64_t chunks, std::int64_t dim);
AnyTensor diagonal(AnyTensor x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2);
AnyTensor unfold(AnyTensor x, std::int64_t dim, std::int64_t size, std::int64_t step);
AnyTensor flip(AnyTensor x, const Axes& dims);
AnyTensor roll(AnyTensor x, const Sizes& shifts, const Axes& dims);
AnyTensor tile(AnyTensor x, const Sizes& counts);
AnyTensor repeat_interleave(AnyTensor x, Operand repeats, std::optional<std::int64_t> dim,
                            std::optional<std::int64_t> output_size);
/// `triu` if `upper` is set, and otherwise `tril`.
AnyTensor triangle(AnyTensor x, std::int64_t diagonal, bool upper);

AnyTensor outer(AnyTensor a, AnyTensor b);
AnyTensor einsum(std::string_view equation, std::span<AnyTensor> operands);

}  // namespace kiln::detail
