#pragma once

#include <functional>
#include <kiln/kiln.hpp>
#include <vector>

#include "measure.hpp"

namespace bench {

/// What PyTorch's twin starts from. It also takes over the TF32 setting, so both sides have one precision.
struct Inputs {
  kiln::StateDict<> weights;
  std::vector<kiln::Tensor<>> batch;
  kiln::DType dtype;
};

/// Writes the inputs, reports the first losses of `step` and its time, and writes its profile. If `in_place`
/// is given, that is timed and profiled instead.
void measure_model(const Run& run, Inputs inputs, const std::function<kiln::Tensor<>()>& step,
                   std::function<void()> in_place = {});

/// Measures a captured step of forward, backward and AdamW on `loss_of(batch...)`, under autocast to `dtype`.
void train(const Run& run, const auto& model, kiln::DType dtype, const auto& loss_of, const auto&... batch) {
  kiln::optim::AdamW optimizer(kiln::nn::parameters(model), {.lr = 1e-4});
  auto step = training_step(optimizer, dtype, loss_of);
  Inputs inputs{kiln::nn::state_dict(model), {batch...}, dtype};
  measure_model(run, std::move(inputs), [&] { return step(batch...); });
}

}  // namespace bench
