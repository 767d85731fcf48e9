#pragma once

#include <kiln/kiln.hpp>

#include "timing.hpp"
#include "workload.hpp"

namespace bench {

inline bool is_on_cpu() { return kiln::default_device().name().starts_with("cpu"); }

/// What models compute in: f32 on the CPU, f16 on Vulkan and otherwise bf16.
inline kiln::DType model_dtype() {
  if (is_on_cpu()) return kiln::DType::f32;
  return kiln::default_device().name().starts_with("vulkan") ? kiln::DType::f16 : kiln::DType::bf16;
}

/// A step that returns the loss, under autocast to a half type. The optimizer must outlive it.
auto training_step(kiln::optim::Optimizer& optimizer, kiln::DType dtype, const auto& loss_of) {
  return [&optimizer, dtype, loss_of](const auto&... batch) {
    const kiln::Autocast autocast(dtype, dtype != kiln::DType::f32);
    kiln::Tensor<> loss = loss_of(batch...);
    optimizer.step(loss.backward());
    return loss;
  };
}

/// Waits for the device only after each batch of steps, as a training loop would.
double time_steps(auto step) {
  kiln::Tensor<> loss;
  return median_seconds([&] { loss = step(); }, [] { sync(kiln::default_device()); });
}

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
