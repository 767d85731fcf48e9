#pragma once

#include <cstdint>
#include <kiln/kiln.hpp>

#include "timing.hpp"

namespace bench {

/// Waits for the device after each call, while its result is held: Kiln never computes a result that is
/// dropped first.
template <class Compute>
double time_each_result(Compute compute) {
  const kiln::Device device = kiln::default_device();
  const auto call = [&] {
    const kiln::Tensor<> result = compute();
    sync(device);
  };
  const double seconds = median_seconds(call, [] {});
  const std::int64_t launches = stats(device).kernels_launched;
  call();
  if (stats(device).kernels_launched == launches)
    throw kiln::Error("the work to be timed was optimised away");
  return seconds;
}

}  // namespace bench
