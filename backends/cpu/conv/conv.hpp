#pragma once

#include "cpu/conv/window_walk.hpp"
#include "cpu/tuned_call.hpp"

// Direct convolutions on channels-last images. Tables of offsets take the place of an im2col copy.
namespace kiln::detail::cpu {

runtime::Arrays run_op(const TunedCall& call, const ops::Conv& conv);
runtime::Arrays run_op(const TunedCall& call, const ops::ConvDataGrad& grad);
runtime::Arrays run_op(const TunedCall& call, const ops::ConvWeightGrad& grad);

// These return nothing unless the pass suits the matrix units.
runtime::Arrays run_in_pairs(const TunedCall& call, const ops::Conv& conv);
runtime::Arrays run_in_pairs(const TunedCall& call, const ops::ConvDataGrad& grad);
runtime::Arrays run_in_pairs(const TunedCall& call, const ops::ConvWeightGrad& grad);

/// 2, ..., rank - 1, 1, 0: a weight as a matrix with a column for each output channel.
AxisOrder taps_first(int rank);

/// The stride phases of the window: the source is its output and the target its input.
Slides backward_slides(const ops::Window& window);

/// Runs a convolution or its data gradient, by sliding the call's second input (the weight) over its first.
runtime::Arrays correlate(const TunedCall& call, const ops::Conv& conv);

}  // namespace kiln::detail::cpu
