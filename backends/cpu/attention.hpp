#pragma once

#include "cpu/tuned_call.hpp"

namespace kiln::detail::cpu {

/// Attention and its gradient, with a few blocks of scores for each thread. It declines other composite ops.
runtime::Arrays run_op(const TunedCall& call, const Composite& op);

}  // namespace kiln::detail::cpu
