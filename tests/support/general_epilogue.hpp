#pragma once

#include "runtime/run/epilogue.hpp"

namespace kiln::test {

/// Does with plain launches what a kernel for products with an epilogue must, from the same description.
void run_general_epilogue(detail::runtime::Engine& engine, const detail::runtime::MatrixProduct& product,
                          detail::runtime::Epilogue& epilogue);

}  // namespace kiln::test
