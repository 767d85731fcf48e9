#pragma once

#include "cpu/tuned_call.hpp"
#include "ops/composite/primitive.hpp"

// The CPU's kernels for each `KnownPrimitive`.
namespace kiln::detail::cpu {

runtime::Arrays resample(const TunedCall& call, const ops::Primitive& op);
runtime::Arrays running_extreme(const TunedCall& call, const ops::Primitive& op);
runtime::Arrays scatter_reduce(const TunedCall& call, const ops::Primitive& op);
runtime::Arrays ctc_sweeps(const TunedCall& call);
runtime::Arrays window_maxima(const TunedCall& call);
runtime::Arrays pad(const TunedCall& call, const ops::Primitive& op);
runtime::Arrays triangle(const TunedCall& call, const ops::Primitive& op);

}  // namespace kiln::detail::cpu
