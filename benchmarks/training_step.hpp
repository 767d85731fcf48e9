#pragma once

#include <kiln/kiln.hpp>

#include "timing.hpp"

namespace bench {

inline bool is_on_cpu() { return kiln::default_device().name().starts_with("cpu"); }

/// What models compute in: f32 on the CPU, f16 on Vulkan and otherwise bf16.
inline kiln::DType model_dtype() {
  if (is_on_cpu()) return kiln::DType::f32;
  return kiln::default_device().name().starts_with("vulkan") ? kiln::DType::f16 : kiln::DType::bf16;
}

/// The seconds of a captured step with AdamW, under autocast to that dtype.
double time_step(const auto& model, const kiln::Tensor<>& inputs, const kiln::Tensor<>& targets,
                 const auto& loss_of) {
  kiln::optim::AdamW optimizer(kiln::nn::parameters(model), {.lr = 1e-4});
  auto step = kiln::capture([&](const kiln::Tensor<>& x, const kiln::Tensor<>& y) {
    const kiln::Autocast autocast(model_dtype(), !is_on_cpu());
    kiln::Tensor<> loss = loss_of(x, y);
    optimizer.step(loss.backward());
    return loss;
  });
  kiln::Tensor<> loss;
  return median_seconds([&] { loss = step(inputs, targets); }, [] { sync(kiln::default_device()); });
}

}  // namespace bench
