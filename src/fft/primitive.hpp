#pragma once

#include "kiln/ops/any_tensor.hpp"
#include "runtime/library_problems.hpp"

namespace kiln::detail::fft {

using Problem = runtime::FourierProblem;

/// The transform as an op, on f32 or f64. Its complex tensors are `Complex` ones.
AnyTensor transformed(const Problem& problem, const AnyTensor& x);

/// The largest factor of a length that `by_passes` takes.
inline constexpr std::int64_t largest_radix = 16;

/// A complex transform of pairs in the kernel language, with a launch for each factor of the length.
AnyTensor by_passes(const Problem& problem, AnyTensor pairs);

}  // namespace kiln::detail::fft
