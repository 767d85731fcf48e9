#pragma once

#include "cpu/tuned_call.hpp"

namespace kiln::detail::cpu {

/// Eigen's product on blocks of the result, whose bounds depend on the sizes alone and not on the threads.
runtime::Arrays run_op(const TunedCall& call, const ops::Matmul& matmul);

}  // namespace kiln::detail::cpu
