#pragma once

#include <functional>
#include <span>

#include "codegen/lower_nest.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::runtime {

/// Runs an op with the driver's tuned code if there is any, and otherwise as a view, a nest, a program or the
/// op's definition. May move from the inputs.
Arrays run_op(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs);

// A nest's outputs are laid out like its inputs, and may reuse the memory of an input that nothing else
// refers to. If a launch throws after an earlier one has overwritten an input, that input is set to null.
Arrays run_nest(Engine& engine, const BoundNest& bound, std::span<ArrayRef> inputs);

using LaunchNest = std::function<void(const NestLaunch& launch, const Arrays& results)>;

/// Each result inherits only the checks of the inputs it reads, so a fault spares the rest of the group. If
/// there is a `launch`, it takes the launcher's place for the op's only nest.
Arrays run_fused(Engine& engine, const Fused& op, std::span<const TensorSpec> results,
                 std::span<ArrayRef> inputs, const LaunchNest& launch = {});

Arrays run_gather(Engine& engine, const ops::Gather& op, std::span<ArrayRef> inputs);
/// Adds in any order. The table must be f32, and the index must not be empty.
Arrays run_atomic_scatter(Engine& engine, const ops::ScatterAdd& op, std::span<ArrayRef> inputs);
/// The launch that writes `source`, broadcast and converted, over `target`, which must not be empty.
NestLaunch copy_launch(const Array& source, const Array& target);

Arrays run_kernel(Engine& engine, const ops::Kernel& op, std::span<const ArrayRef> inputs);

/// The ops that work along one axis, run as the programs of `codegen/lower_lines.hpp`.
ArrayRef run_lines(Engine& engine, const ops::Scatter& op, std::span<const ArrayRef> inputs);
ArrayRef run_lines(Engine& engine, const ops::ScatterAdd& op, std::span<const ArrayRef> inputs);
ArrayRef run_lines(Engine& engine, const ops::Scan& op, std::span<const ArrayRef> inputs);
ArrayRef run_lines(Engine& engine, const ops::Argsort& op, std::span<const ArrayRef> inputs);

/// Whether the call is a convolution, or a gradient of one, that `run_depthwise` takes: each of several
/// channels has one filter of its own.
bool is_depthwise(const ops::Call& call, std::span<const ArrayRef> inputs);
/// An image that results is channels-last.
ArrayRef run_depthwise(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs);

/// `array` with the shape `to`: a view, or a view of a row-major copy if strides cannot express that.
ArrayRef reshaped(Engine& engine, const ArrayRef& array, const Shape& to);

/// `array` as [outer, length of `axis`, inner]. A row-major array always gives a view.
ArrayRef as_lines(Engine& engine, const ArrayRef& array, int axis);

/// A view in which each axis that `array` is broadcast along has size 1, except for `kept_axis`.
ArrayRef without_repeats(const Array& array, int kept_axis);

/// `array` itself if nothing else can see its memory, else a copy. Either is dense in `order`.
ArrayRef writable(Engine& engine, const ArrayRef& array, const AxisOrder& order);

// A fast form of an op may multiply by zeros where the op has no term. Zero times infinity is NaN, so one
// non-finite input then spoils a whole line of the result. A second launch reads one element of each line,
// and recomputes the spoiled lines in the exact form. The host decides nothing, so this can be captured.

/// Repairs the result of a convolution whose window was padded with zeros for all output channels.
void redo_spoiled_pixels(Engine& engine, const ops::Conv& op, std::span<const ArrayRef> inputs,
                         const Array& result);

/// Runs a `Matmul` that has a `triangle`. The inputs must not be empty.
Arrays run_triangular_product(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs);

}  // namespace kiln::detail::runtime
