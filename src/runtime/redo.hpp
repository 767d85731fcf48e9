#pragma once

#include <span>

#include "runtime/engine.hpp"

// A fast form of an op may multiply by zeros where the op has no term at all. Zero times infinity is NaN, so
// one input that is not finite then spoils a whole line of the result. A second launch reads one element of
// each line, and computes those lines again in the exact form. The host decides nothing, so it can be
// captured.
namespace kiln::detail::runtime {

/// Mends the result of a convolution whose window was grown by zeros for all of its output channels.
void redo_spoiled_pixels(Engine& engine, const ops::Conv& op, std::span<const ArrayRef> inputs,
                         const Array& result);

/// For inputs that are not empty.
ArrayRef run_triangular_product(Engine& engine, const TriangularProduct& op,
                                std::span<const ArrayRef> inputs);

}  // namespace kiln::detail::runtime
