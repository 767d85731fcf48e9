#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kiln/core/host_data.hpp"
#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// `element(i)` for each i below `count`, computed in f64 on the host, for a device that has no f64.
template <class Element>
AnyTensor tabulate(Executor& executor, std::int64_t count, DType dtype, const Element& element) {
  std::vector<double> values = host_vector<double>(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) values[i] = element(static_cast<double>(i));
  return upload(executor, {{count}, dtype}, DType::f64, std::as_bytes(std::span(values)));
}

}  // namespace kiln::detail
