#include <cmath>
#include <functional>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Optimizers);

using T = Tensor<>;
using Cells = std::vector<Cell<>>;

/// One element of a parameter, with its state.
struct Weight {
  double value;
  double mean = 0;
  double square_mean = 0;
};

/// `step` counts from 1.
using Update = std::function<void(Weight&, double gradient, double lr, int step)>;

Update reference(const optim::SgdOptions& o) {
  return [o](Weight& w, double gradient, double lr, int step) {
    gradient += o.weight_decay * w.value;
    if (o.momentum != 0) {
      w.mean = step == 1 ? gradient : o.momentum * w.mean + (1 - o.dampening) * gradient;
      gradient = o.nesterov ? gradient + o.momentum * w.mean : w.mean;
    }
    w.value -= lr * gradient;
  };
}

Update reference(const optim::AdamWOptions& o) {
  return [o](Weight& w, double gradient, double lr, int step) {
    const auto [beta1, beta2] = o.betas;
    w.value -= lr * o.weight_decay * w.value;
    w.mean = beta1 * w.mean + (1 - beta1) * gradient;
    w.square_mean = beta2 * w.square_mean + (1 - beta2) * gradient * gradient;
    const double spread = std::sqrt(w.square_mean / (1 - std::pow(beta2, step)));
    w.value -= lr * w.mean / (1 - std::pow(beta1, step)) / (spread + o.eps);
  };
}

/// Twenty updates by random gradients. The rate changes halfway, and every fifth step has no gradient.
void expect_follows(optim::Optimizer& optimizer, const Cell<>& cell, const Update& update) {
  Rng rng(1);
  const DType dtype = cell.value().dtype();
  Array want = Array::of(cell.value());
  std::vector<Weight> weights;
  weights.reserve(want.values.size());
  for (const double value : want.values) weights.push_back({value});
  for (int step = 1; step <= 20; ++step) {
    if (step == 10) optimizer.set_lr(optimizer.lr() / 2);
    if (step % 5 == 1) optimizer.step(Gradients());
    const Array gradient = rounded(rng.array(want.shape), dtype);
    optimizer.step(cell.value().backward(to_tensor(gradient, dtype)));
    for (std::size_t i = 0; i < weights.size(); ++i) {
      update(weights[i], gradient.values[i], optimizer.lr(), step);
      want.values[i] = weights[i].value = rounded(weights[i].value, dtype);
    }
    ASSERT_EQ(cell.value().dtype(), dtype);
    ASSERT_TRUE(is_near(Array::of(cell.value()), want, tolerance(dtype))) << dtype << ", step " << step;
  }
}

/// Parameters of several dtypes, one of them without axes. `turn` picks one for a device that compiles.
Cells fresh_parameters(int turn) {
  Rng rng(2);
  Cells cells;
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
    cells.emplace_back(to_tensor(rng.array({3, 4}), dtype).require_grad());
  }
  cells.emplace_back(tensor(0.5, {DType::f16}).require_grad());
  return compiles_kernels() ? Cells{cells[turn % 4]} : cells;
}

TEST_P(Optimizers, SgdFollowsItsDefinition) {
  int turn = 0;
  for (const optim::SgdOptions& options : std::initializer_list<optim::SgdOptions>{
           {.lr = 0.1},
           {.lr = 0.1, .momentum = 0.9},
           {.lr = 0.1, .dampening = 0.5, .weight_decay = 0.2},
           {.lr = 0.1, .momentum = 0.8, .weight_decay = 0.1, .nesterov = true},
           {.lr = 0.1, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.1}}) {
    for (const Cell<>& cell : fresh_parameters(turn++)) {
      optim::Sgd optimizer(Cells{cell}, options);
      expect_follows(optimizer, cell, reference(options));
    }
  }
}

TEST_P(Optimizers, AdamWFollowsItsDefinition) {
  int turn = 0;
  for (const optim::AdamWOptions& options : std::initializer_list<optim::AdamWOptions>{
           {.lr = 0.1},
           {.lr = 0.1, .betas = {0.5, 0.8}, .eps = 0.1, .weight_decay = 0.3},
           {.lr = 0.1, .betas = {0, 0}, .weight_decay = 0}}) {
    for (const Cell<>& cell : fresh_parameters(turn++)) {
      optim::AdamW optimizer(Cells{cell}, options);
      expect_follows(optimizer, cell, reference(options));
    }
  }
}

TEST_P(Optimizers, AdamWKeepsTinyHalfGradients) {
  const Cell<> cell(tensor({1.0}, {DType::f16}).require_grad());
  optim::AdamW optimizer(Cells{cell}, {.lr = 0.25, .eps = 0, .weight_decay = 0});
  optimizer.step(cell.value().backward(tensor({1e-6})));
  EXPECT_TRUE(holds(cell.value(), {0.75}));
}

TEST_P(Optimizers, OneOptimizerSpansDevicesAndLeavesSnapshotsAlone) {
  const Cell<> here(tensor({1.0}).require_grad());
  const Cell<> there(tensor({2.0}, {DType::f64, device_named("general-noshuffle")}).require_grad());
  optim::Sgd optimizer(Cells{here, there}, {.lr = 1});
  optimizer.set_lr(0.25);
  const T snapshot = here.value();
  const Gradients gradients = (here.value() * there.value().to(device())).backward();
  optimizer.step(gradients);
  EXPECT_TRUE(holds(here.value(), {0.5}));
  EXPECT_TRUE(holds(there.value(), {1.75}));
  EXPECT_TRUE(holds(snapshot, {1}));
  EXPECT_TRUE(holds(gradients[here], {2}));
}

TEST_P(Optimizers, RefuseBadArguments) {
  const Cell<> cell(tensor({1.0}).require_grad());
  const Cells one{cell};
  EXPECT_ERROR("Sgd: the list of parameters is empty", optim::Sgd(Cells()));
  EXPECT_ERROR("Sgd: parameter 1 is in the list twice", optim::Sgd(Cells{cell, cell}));
  EXPECT_ERROR("Sgd: expected a finite lr of at least 0, got -1", optim::Sgd(one, {.lr = -1}));
  EXPECT_ERROR("Sgd: nesterov needs momentum", optim::Sgd(one, {.nesterov = true}));
  EXPECT_ERROR("AdamW: expected a beta below 1, got 1", optim::AdamW(one, {.betas = {0.9, 1}}));
  EXPECT_ERROR("AdamW: expected a finite eps of at least 0, got nan", optim::AdamW(one, {.eps = nan}));

  optim::AdamW optimizer(one);
  EXPECT_ERROR("AdamW: expected a finite lr", optimizer.set_lr(inf));
  const Gradients stale = cell.value().backward();
  cell.set(tensor({1.0, 2.0}));
  EXPECT_ERROR("expected a f32 gradient of shape [2]", optimizer.step(stale));
  EXPECT_ERROR("the optimizer's state has shape [1]", optimizer.step(sum(cell.value()).backward()));
  EXPECT_TRUE(holds(cell.value(), {1, 2}));
}

}  // namespace
}  // namespace kiln::test
