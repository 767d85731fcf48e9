#pragma once

#include "runtime/stack.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

// What the tests of gradients share.
namespace kiln::test {

inline Tensor<> leaf(std::initializer_list<double> values, DType dtype = DType::f32) {
  return tensor(values, {dtype}).require_grad();
}

/// The same on every call, from -1 to 1.
inline Tensor<> random_leaf(const Shape& shape, DType dtype = DType::f64, std::uint64_t seed = 0) {
  return to_tensor(Rng(seed + shape.numel()).array(shape, -1, 1), dtype).require_grad();
}

/// The most memory of the default device that `work` has in use at once.
template <class Work>
std::int64_t peak_bytes_of(const Work& work) {
  const Device device = default_device();
  sync(device);
  // The counter never falls, so the level is first raised to it.
  const Stats earlier = stats(device);
  const auto ballast =
      detail::runtime::engine_below("test", detail::executor<Dispatch>(device))
          .allocate(static_cast<std::size_t>(earlier.peak_bytes_in_use - earlier.bytes_in_use));
  const std::int64_t before = stats(device).bytes_in_use;
  work();
  sync(device);
  return stats(device).peak_bytes_in_use - before;
}

}  // namespace kiln::test
