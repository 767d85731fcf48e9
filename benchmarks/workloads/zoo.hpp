#pragma once

#include "model.hpp"

// The zoo's models are written as a new user would write them. Each is a module whose call returns the loss.

namespace bench {

using T = kiln::Tensor<>;
using Size = std::int64_t;
using Linear = kiln::nn::Linear<>;
using Conv2d = kiln::nn::Conv2d<>;
using Sequential = kiln::nn::Sequential<>;

/// Measures a training step of `model(batch...)` in the device's usual precision.
void train_model(const Run& run, const auto& model, const auto&... batch) {
  train(run, model, model_dtype(), [&](const auto&... tensors) { return model(tensors...); }, batch...);
}

/// Builds `count` modules, each with weights of its own.
template <class Module>
std::vector<Module> several(Size count, const auto&... arguments) {
  std::vector<Module> modules;
  while (std::ssize(modules) < count) modules.emplace_back(arguments...);
  return modules;
}

/// Linear layers of these widths, with `Activation` between them.
template <class Activation>
Sequential mlp(std::initializer_list<Size> widths) {
  Sequential layers;
  for (const Size* width = widths.begin() + 1; width != widths.end(); ++width) {
    if (layers.size() > 0) layers.push_back(Activation{});
    layers.push_back(Linear(width[-1], width[0]));
  }
  return layers;
}

/// Square images that are channels-last, as decoders give them.
inline T images(Size count, Size channels, Size width) {
  return kiln::randn({count, width, width, channels}).permute({0, 3, 1, 2});
}

}  // namespace bench
