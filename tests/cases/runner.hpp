#pragma once

#include <cstddef>
#include <iosfwd>
#include <span>

#include "cases/case_file.hpp"

namespace kiln::cases {

/// Runs each case on the default device, with contiguous and with strided tensors. Writes a line with the id
/// of each that fails to `log`, and returns their number. With `each_candidate`, a case that has a
/// convolution's data gradient also runs with each of the tuner's candidates for that.
std::size_t count_failures(std::span<const Case> cases, std::ostream& log, bool each_candidate = false);

}  // namespace kiln::cases
