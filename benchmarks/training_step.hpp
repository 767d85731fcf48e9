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

/// A captured step that returns the loss, under autocast to a half type. The optimizer must outlive it.
auto training_step(kiln::optim::Optimizer& optimizer, kiln::DType dtype, const auto& loss_of) {
  return kiln::capture([&optimizer, dtype, loss_of](const kiln::Tensor<>& x, const kiln::Tensor<>& y) {
    const kiln::Autocast autocast(dtype, dtype != kiln::DType::f32);
    kiln::Tensor<> loss = loss_of(x, y);
    optimizer.step(loss.backward());
    return loss;
  });
}

/// The seconds of such a step with AdamW, in the dtype of models.
double time_step(const auto& model, const kiln::Tensor<>& inputs, const kiln::Tensor<>& targets,
                 const auto& loss_of) {
  kiln::optim::AdamW optimizer(kiln::nn::parameters(model), {.lr = 1e-4});
  auto step = training_step(optimizer, model_dtype(), loss_of);
  kiln::Tensor<> loss;
  return median_seconds([&] { loss = step(inputs, targets); }, [] { sync(kiln::default_device()); });
}

}  // namespace bench
