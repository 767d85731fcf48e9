#pragma once

#include <optional>

#include "core/overloaded.hpp"
#include "kiln/core/layout.hpp"
#include "kiln/ops/descriptors.hpp"

namespace kiln::detail {

/// Fills in `call.results`, or throws if the inputs do not suit the op. Every op passes through here once, so
/// backends check nothing.
void infer_results(ops::Call& call, Specs inputs);

template <class T>
concept ViewOp = OneOf<T, ops::Reshape, ops::Permute, ops::Expand, ops::Slice>;

template <class T>
concept IndexOp = OneOf<T, ops::Gather, ops::Scatter, ops::ScatterAdd>;

class NestedLayout;

bool is_view(const ops::Op& op);
/// Whether the op only moves and adds elements, and so is linear in all its inputs but an index.
bool is_linear(const ops::Op& op);
/// Whether the op is a product or a convolution, and so linear in each of its two factors.
bool is_bilinear(const ops::Op& op);

/// Whether the device may find an error in the op. Such an op runs even if nothing needs its result.
bool checks_indices(const ops::Op& op);

/// The layout of a view op's result. Empty for a reshape that strides cannot express.
std::optional<Layout> view_layout(const ops::Op& view, const Layout& input);
/// Applies a view op, with `start` in place of a slice's own. Returns false if the layout cannot express it.
bool apply_view(const ops::Op& view, NestedLayout& layout, std::int64_t start);

}  // namespace kiln::detail
