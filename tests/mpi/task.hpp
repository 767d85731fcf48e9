#pragma once

#include <kiln/data.hpp>
#include <kiln/distributed.hpp>
#include <kiln/train.hpp>

namespace kiln::test {

/// Tells which of three numbers is the largest. Each epoch ends in a batch of two, and validation in one of
/// one.
struct Task {
  static auto loader(std::int64_t count, const distributed::World& world) {
    const Tensor<> x = sin(arange(3.0 * static_cast<double>(count)) * 1.7).reshape({count, 3});
    return DataLoader(TensorDataset(x, argmax(x, 1)),
                      {.batch_size = 8, .shuffle = true, .seed = 0, .shard = world.shard()});
  }

  explicit Task(const distributed::World& world)
      : training(loader(42, world)), validation(loader(17, world)) {
    manual_seed(world.rank());
    model = {nn::Linear<>{3, 16}, nn::Tanh{}, nn::Linear<>{16, 3}};
    distribute(world, model);
  }

  FitResult fit(const FitOptions& options) {
    optim::Sgd optimizer(nn::parameters(model), {.lr = 0.2, .momentum = 0.9});
    const auto measure = [&](const Tensor<>& x, const Tensor<>& y) {
      const Tensor<> logits = model(x);
      return Metrics<>{{"loss", cross_entropy(logits, y)}, {"accuracy", accuracy(logits, y)}};
    };
    return kiln::fit(model, optimizer, training, validation, measure, options);
  }

  nn::Sequential<> model;
  DataLoader<TensorDataset<Default, 2>> training;
  DataLoader<TensorDataset<Default, 2>> validation;
};

}  // namespace kiln::test
