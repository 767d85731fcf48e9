#pragma once

#include <cstdint>

#include "kiln/core/scalar.hpp"

namespace kiln::detail::ir {

/// A constant or a kernel argument. It holds the bytes of a value of a compute type, from the lowest up.
using Word = std::uint64_t;

/// `value` converted to the compute type `dtype`.
Word to_word(Scalar value, DType dtype);
Scalar from_word(Word word, DType dtype);

}  // namespace kiln::detail::ir
