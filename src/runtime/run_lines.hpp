#pragma once

#include <span>

#include "runtime/engine.hpp"

// The ops that work along one axis, run as the programs of `ops/lower_lines.hpp`.
namespace kiln::detail::runtime {

ArrayRef run_lines(Engine& engine, const ops::Gather& op, std::span<const ArrayRef> inputs);
ArrayRef run_lines(Engine& engine, const ops::Scatter& op, std::span<const ArrayRef> inputs);
ArrayRef run_lines(Engine& engine, const ops::ScatterAdd& op, std::span<const ArrayRef> inputs);
ArrayRef run_lines(Engine& engine, const ops::Scan& op, std::span<const ArrayRef> inputs);
ArrayRef run_lines(Engine& engine, const ops::Argsort& op, std::span<const ArrayRef> inputs);

/// `array` with the shape `to`: a view, or a view of a row-major copy if strides cannot express that.
ArrayRef reshaped(Engine& engine, const ArrayRef& array, const Shape& to);

/// `array` as [outer, length of `axis`, inner]. A row-major array always gives a view.
ArrayRef as_lines(Engine& engine, const ArrayRef& array, int axis);

/// A view in which each axis that `array` is broadcast along has size 1, except for `kept_axis`.
ArrayRef without_repeats(const Array& array, int kept_axis);

/// `array` itself if it can be written without anyone noticing, else a copy. Either is dense in `order`.
ArrayRef writable(Engine& engine, const ArrayRef& array, const AxisOrder& order);

}  // namespace kiln::detail::runtime
