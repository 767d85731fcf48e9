#pragma once

#include "runtime/run/open_product.hpp"

namespace kiln::test {

/// Does with plain launches what a kernel for products with open ends must, from the same description.
void run_general_product(detail::runtime::Engine& engine, const detail::runtime::OpenProduct& open);

}  // namespace kiln::test
