#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "kiln/data/loader.hpp"
#include "kiln/nn/module.hpp"
#include "kiln/optim/schedules.hpp"
#include "kiln/platform/interrupt.hpp"
#include "kiln/tensor/elementwise.hpp"
#include "kiln/tensor/reductions.hpp"
#include "kiln/train/history.hpp"
#include "kiln/train/metrics.hpp"

namespace kiln {

struct FitOptions {
  std::int64_t epochs = 1;
  /// The total number of optimizer steps. If set, it overrides `epochs`.
  std::optional<std::int64_t> steps = {};
  /// The steps in a round, after which `fit` validates, records and saves. By default a round is an epoch.
  std::optional<std::int64_t> validate_every = {};
  /// The batches whose gradients are averaged for a step. An epoch's last step may have fewer.
  std::int64_t accumulation = 1;
  std::optional<double> max_grad_norm = {};
  optim::Schedule schedule = {};
  /// The autocast dtype for the function: bf16 or f16. With f16 the loss is scaled.
  std::optional<DType> autocast = {};
  /// Whether the step goes through `capture`, whose rules the function must then keep.
  bool capture = false;

  /// The metric that decides which round is best: its validation value if there is one. By default the loss.
  std::string monitor = {};
  /// Whether a larger value of `monitor` is better. By default its name decides, and a name that is not as
  /// clear as "accuracy" or "mse" is an `Error`.
  std::optional<bool> maximize = {};
  /// The run stops after this many rounds in a row without a new best.
  std::optional<std::int64_t> patience = {};

  /// Where checkpoint.safetensors, the weights best.safetensors, log.csv and loss.svg go. If the folder has a
  /// checkpoint of this run, the run resumes from it. Another run's files are an `Error`.
  std::filesystem::path folder = {};
  /// Called after every step. If it returns true, the run saves and returns.
  std::function<bool()> should_stop = InterruptGuard::is_raised;
  /// Where the progress bar and each round's metrics are printed. If null, nothing is printed.
  std::FILE* stream = stderr;
  /// Any text for the settings that `fit` cannot see, such as those inside the function. A run resumes only
  /// from a checkpoint with the same text.
  std::string config = {};
};

struct FitResult {
  /// `patience` causes `stopped_early`, and `should_stop` causes `interrupted`.
  enum class End : std::uint8_t { finished, stopped_early, interrupted };

  End end = End::finished;
  std::int64_t steps = 0;
  /// For each round: each metric's training mean, its validation mean with the prefix "val_", and "lr". If
  /// steps were skipped because their loss was not finite, also "skipped_steps".
  History history = {};
  /// How many of the steps came from the folder's checkpoint.
  std::int64_t resumed_steps = 0;
};

namespace detail {

struct FitParts {
  Inventory model;
  optim::Optimizer& optimizer;
  AnyLoader& training;
  AnyLoader* validation;
  std::function<std::vector<std::pair<std::string, AnyTensor>>(std::span<AnyTensor>)> measure;
};

FitResult fit(const FitParts& parts, const FitOptions& options);

template <class Batch, class Function>
auto erase_measure(const Function& function) {
  return [&function](std::span<AnyTensor> tensors) {
    Batch batch;
    capture::fill(batch, tensors);
    const auto result = [&] {
      if constexpr (is_tensor<Batch>) {
        return function(batch);
      } else {
        return std::apply(function, batch);
      }
    }();
    std::vector<std::pair<std::string, AnyTensor>> metrics;
    if constexpr (requires { erase(result); }) {
      metrics.emplace_back("loss", erase(result));
    } else {
      for (const auto& [name, value] : result) metrics.emplace_back(name, erase(value));
    }
    return metrics;
  };
}

}  // namespace detail

/// Trains a model. `function` takes a batch's tensors and returns the loss, or `Metrics`. Validation runs it
/// in evaluation mode and without gradients; training leaves the modes as they are. The model ends with the
/// weights of the last step.
template <class M, class D, class V, class Function>
FitResult fit(M& model, optim::Optimizer& optimizer, DataLoader<D>& training, DataLoader<V>& validation,
              const Function& function, const FitOptions& options = {}) {
  using Batch = typename DataLoader<D>::Batch;
  static_assert(std::is_same_v<Batch, typename DataLoader<V>::Batch>,
                "the two datasets' samples must be of one type");
  return detail::fit(
      {detail::inventory_of(model), optimizer, training, &validation, detail::erase_measure<Batch>(function)},
      options);
}

/// `fit` without validation.
template <class M, class D, class Function>
FitResult fit(M& model, optim::Optimizer& optimizer, DataLoader<D>& training, const Function& function,
              const FitOptions& options = {}) {
  return detail::fit({detail::inventory_of(model), optimizer, training, nullptr,
                      detail::erase_measure<typename DataLoader<D>::Batch>(function)},
                     options);
}

}  // namespace kiln
