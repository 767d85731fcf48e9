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

/// The ways to run a model.
struct Steps {
  /// Returns the loss.
  std::function<kiln::Tensor<>()> step;
  /// If set, it is timed and profiled in place of `step`.
  std::function<void()> in_place = {};
  /// If set, it is `step` without `capture`, and is timed as well.
  std::function<kiln::Tensor<>()> plain = {};
};

/// Writes the inputs, reports the first losses and the time of a step, and writes its profile.
void measure_model(const Run& run, Inputs inputs, const Steps& steps);

/// Measures forward, backward and AdamW on `loss_of(batch...)`, under autocast to `dtype`.
void train(const Run& run, const auto& model, kiln::DType dtype, const auto& loss_of, const auto&... batch) {
  kiln::optim::AdamW optimizer(kiln::nn::parameters(model), {.lr = 1e-4});
  const auto plain = training_step(optimizer, dtype, loss_of);
  auto captured = kiln::capture(plain);
  Inputs inputs{kiln::nn::state_dict(model), {batch...}, dtype};
  measure_model(run, std::move(inputs),
                {.step = [&] { return captured(batch...); }, .plain = [&] { return plain(batch...); }});
}

}  // namespace bench
