#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "kiln/runtime/stats.hpp"
#include "runtime/array.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::runtime {

/// Runs every op on one device through its `Driver`.
class Engine {
 public:
  explicit Engine(std::unique_ptr<Driver> driver);

  // For a driver's tuned ops.

  /// Uninitialised memory. Throws `OutOfMemory`.
  Ref<Buffer> allocate(std::size_t bytes);
  ArrayRef allocate(const TensorSpec& spec, const AxisOrder& order);

  /// `array` itself if it has `dtype` and is dense in `order`, else such a copy of it.
  ArrayRef densify(ArrayRef array, const AxisOrder& order, DType dtype);

  /// Writes `source`, broadcast and converted, over the elements of `target`.
  void copy(const Array& source, const Array& target);
};

}  // namespace kiln::detail::runtime
