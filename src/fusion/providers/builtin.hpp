#pragma once

#include <cstdint>
#include <memory>

#include "kiln/fusion/optimization.hpp"

// The providers that the built-in backends register. They emit `Fused` ops and matmuls with an epilogue.
namespace kiln::detail::fusion {

/// What limits the speed of a device's nests. Where it is memory, a cheap value is computed twice and not
/// stored.
enum class Bound : bool { by_arithmetic, by_memory };

/// Which ends of a product the device's driver, an `OpenProductDriver`, can run nests at.
enum class OpenEnds : std::uint8_t { none, epilogue, both };

/// "elementwise": connected element-wise ops and gathers, through broadcasts, views and casts. They may end
/// in a concatenation or be added into a table.
std::shared_ptr<kiln::fusion::Provider> elementwise_provider(Bound bound, OpenEnds ends = OpenEnds::none);

/// "reduce": reductions over the same rows or columns, with the element-wise ops around them.
std::shared_ptr<kiln::fusion::Provider> reduce_provider(Bound bound, OpenEnds ends = OpenEnds::none);

/// "matmul": a product with the addition and the activation that follow it.
std::shared_ptr<kiln::fusion::Provider> matmul_provider();

/// "few_rows": products of the same few rows, with the norm or other ops before them and the element-wise ops
/// after them. Its kernel is for GPUs.
std::shared_ptr<kiln::fusion::Provider> few_rows_provider();

/// "batch": small, independent element-wise updates that no queued op reads, such as an optimizer's, and the
/// casts of weights under autocast.
std::shared_ptr<kiln::fusion::Provider> batch_provider();

}  // namespace kiln::detail::fusion
