#pragma once

#include <functional>

#include "kiln/data.hpp"
#include "kiln/io.hpp"
#include "kiln/train.hpp"

namespace kiln::test {

/// Tells which of two numbers is larger. An epoch has five steps.
struct Task {
  using T = Tensor<>;
  using Loader = DataLoader<TensorDataset<Default, 2>>;

  static T points(std::int64_t count) {
    return sin(arange(2.0 * static_cast<double>(count)) * 1.7).reshape({count, 2});
  }
  static Loader loader(std::int64_t count, const DataLoaderOptions<>& options) {
    return Loader(TensorDataset(points(count), argmax(points(count), 1)), options);
  }

  explicit Task(double dropout = 0.1, std::int64_t batch = 8, std::uint64_t seed = 2)
      : training(loader(40, {.batch_size = batch, .shuffle = true})) {
    manual_seed(seed);
    model = {nn::Linear<>{2, 8}, nn::Dropout<>{dropout}, nn::Linear<>{8, 2}};
  }

  FitResult fit(optim::Optimizer& optimizer, FitOptions options) {
    options.stream = nullptr;
    return kiln::fit(
        model, optimizer, training, validation, [&](const T& x, const T& y) { return measure(x, y); },
        options);
  }
  FitResult fit(const FitOptions& options, double lr = 0.05) {
    optim::Adam optimizer(nn::parameters(model), {.lr = lr});
    return fit(optimizer, options);
  }
  Metrics<> measure(const T& x, const T& y) const {
    const T logits = model(x);
    Metrics<> metrics{{"loss", cross_entropy(logits, y)}, {"right, share", accuracy(logits, y)}};
    if (change) change(metrics);
    return metrics;
  }
  T weight() const { return nn::state_dict(model).at("0.weight"); }

  nn::Sequential<> model;
  Loader training;
  Loader validation = loader(11, {.batch_size = 8});
  /// Sees what the function is about to return.
  std::function<void(Metrics<>&)> change;
};

/// A `should_stop` that says so after the given step.
inline std::function<bool()> stop_after(int steps) {
  return [steps]() mutable { return --steps == 0; };
}

}  // namespace kiln::test
