#pragma once

#include "cpu/tuned_call.hpp"

namespace kiln::detail::cpu {

/// Eigen's product on blocks of the result, or `multiply_by_panels` for large matrices. The order of each sum
/// depends on the sizes alone and not on the threads.
runtime::Arrays run_op(const TunedCall& call, const ops::Matmul& matmul);

}  // namespace kiln::detail::cpu
