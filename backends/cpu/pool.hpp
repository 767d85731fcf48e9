#pragma once

#include "cpu/tuned_call.hpp"

// Max pooling on channels-last images, with a lane for each channel.
namespace kiln::detail::cpu {

runtime::Arrays run_op(const TunedCall& call, const ops::MaxPool& pool);
runtime::Arrays run_op(const TunedCall& call, const ops::MaxPoolGrad& grad);

}  // namespace kiln::detail::cpu
