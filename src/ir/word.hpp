#pragma once

#include "kiln/core/scalar.hpp"
#include "kiln/ir/device_program.hpp"

namespace kiln::detail::ir {

using kiln::ir::Word;

/// `value` converted to the compute type `dtype`.
Word to_word(Scalar value, DType dtype);
Scalar from_word(Word word, DType dtype);

}  // namespace kiln::detail::ir
