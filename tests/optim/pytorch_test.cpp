// Optimizers and schedules against what PyTorch computed, and what goes with them.
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Optimizing, main_device_names());

using T = Tensor<>;
using Cells = std::vector<Cell<>>;

template <class Optimizer, class Options>
void expect_trajectory(const std::string& name, const Options& options, double allowed = 1e-5) {
  const StateDict<> saved = from_pytorch("optimizer/");
  const Cell<> cell(saved.at("start").require_grad());
  Optimizer optimizer(Cells{cell}, options);
  for (int step = 0; step < 20; ++step) {
    optimizer.step(sum(square(cell.value()) * saved.at("weights")[step]).backward());
    ASSERT_TRUE(agrees(cell.value(), saved.at(name)[step], allowed)) << name << ", step " << step;
  }
}

TEST_P(Optimizing, FollowsPyTorchForTwentySteps) {
  using namespace optim;
  expect_trajectory<Sgd<>>("Sgd",
                           SgdOptions{.lr = 0.05, .momentum = 0.9, .dampening = 0.2, .weight_decay = 0.1});
  expect_trajectory<Sgd<>>("Nesterov", SgdOptions{.lr = 0.05, .momentum = 0.9, .nesterov = true});
  expect_trajectory<Adam<>>("Adam", AdamOptions{.lr = 0.05, .weight_decay = 0.1});
  expect_trajectory<Adam<>>("Amsgrad", AdamOptions{.lr = 0.05, .betas = {0.8, 0.7}, .amsgrad = true});
  expect_trajectory<AdamW<>>("AdamW", AdamWOptions{.lr = 0.05});
  expect_trajectory<RmsProp<>>("RmsProp", RmsPropOptions{});
  expect_trajectory<RmsProp<>>(
      "CenteredRmsProp",
      RmsPropOptions{.alpha = 0.9, .weight_decay = 0.1, .momentum = 0.5, .centered = true});
  expect_trajectory<Adagrad<>>(
      "Adagrad",
      AdagradOptions{.lr = 0.1, .lr_decay = 0.1, .weight_decay = 0.1, .initial_accumulator_value = 0.5});
  // Both sides iterate in bf16 and round at different places. PyTorch's own steps are 2e-3 from the exact
  // ones.
  expect_trajectory<Muon<>>("Muon", MuonOptions{.lr = 0.02}, 4e-3);
  expect_trajectory<Muon<>>(
      "MuonLikeAdamW",
      MuonOptions{.lr = 0.02, .nesterov = false, .adjust_lr_fn = MuonOptions::Adjustment::match_rms_adamw},
      4e-3);
}

TEST_P(Optimizing, GroupsInheritTheDefaultsAndShareASchedule) {
  const Cell<> a(tensor({1.0}).require_grad());
  const Cell<> b(tensor({1.0}).require_grad());
  optim::Sgd optimizer(Cells{a}, {.lr = 0.5, .weight_decay = 1});
  auto step = capture([&] { optimizer.step(sum(a.value() + b.value()).backward()); });
  step();
  optimizer.add_param_group({b}, [](auto& options) { options.lr = 0.25; });
  EXPECT_EQ(optimizer.options(1).weight_decay, 1);
  optim::Scheduler scheduler(optimizer, optim::schedule::step(1, 0.5));
  for (int i = 0; i < 2; ++i) {
    step();
    scheduler.step();
  }
  EXPECT_TRUE(holds(cat({a.value(), b.value()}), {-0.625, 0.3125}));
  EXPECT_EQ(optimizer.lr(1), 0.0625);
  EXPECT_ERROR("or in another group", optimizer.add_param_group({a}));
  EXPECT_ERROR("Sgd: expected a group below 2, got 2", optimizer.lr(2));
  EXPECT_ERROR("Muon: expected matrices, but parameter 0 has shape [1]", optim::Muon(Cells{a}));
}

TEST_P(Optimizing, StateCanBeEditedToFollowAShape) {
  const Cell<> cell(tensor({1.0}).require_grad());
  optim::Sgd optimizer(Cells{cell}, {.lr = 1, .momentum = 0.5});
  optimizer.step(sum(cell.value()).backward());
  for (const Cell<>& grown : {cell, optimizer.state(cell).at("momentum_buffer")})
    grown.set(pad(grown.value(), {0, 1}));
  optimizer.step(sum(cell.value()).backward());
  EXPECT_TRUE(holds(cell.value(), {-1.5, -1}));
}

TEST_P(Optimizing, GradientsAccumulateAndAreClipped) {
  const Cells cells{Cell<>(tensor({1.0}).require_grad()), Cell<>(tensor({1.0, 1.0}).require_grad())};
  Gradients gradients = sum(4 * cells[0].value()).backward();
  gradients += (sum(cells[1].value() * tensor({0.0, -8.0})) + sum(2 * cells[0].value())).backward();
  gradients /= 2;
  const auto all_of = [&] { return cat({gradients[cells[0]], gradients[cells[1]]}); };
  EXPECT_TRUE(holds_about(clip_grad_norm(gradients, cells, 8, 1), {7}));
  EXPECT_TRUE(holds(clip_grad_norm(gradients, cells, 8, inf), {4}));
  EXPECT_TRUE(holds(all_of(), {3, 0, -4}));
  EXPECT_TRUE(holds_about(clip_grad_norm(gradients, cells, 2.5), {5}));
  clip_grad_value(gradients, cells, 1.75);
  EXPECT_TRUE(holds_about(all_of(), {1.5, 0, -1.75}));
  EXPECT_ERROR("expected a gradient of f32 [1]", gradients.set(cells[0], ones({2})));

  const T x = tensor(2.0).require_grad();
  Gradients tracked = (x * x * x).backward({.create_graph = true});
  tracked += (x * x).backward();
  tracked *= 2;
  EXPECT_TRUE(holds(tracked[x], {32}));
  EXPECT_TRUE(holds(tracked[x].backward()[x], {24}));
}

TEST(Schedules, ArePyTorchs) {
  using namespace optim::schedule;
  const DeviceGuard on_cpu(Device("cpu"));
  const std::map<std::string, optim::Schedule> all{{"linear", optim::schedule::linear(0.25, 0.75, 8)},
                                                   {"cosine", cosine(20, 0.1)},
                                                   {"step", step(6, 0.5)},
                                                   {"one_cycle", one_cycle(20)}};
  for (const auto& [name, schedule] : all) {
    const std::vector<double> rates = from_pytorch("schedule/").at(name).to_vector<double>();
    for (int i = 0; i < 20; ++i) EXPECT_NEAR(schedule(i), rates.at(i), 1e-12) << name << ", step " << i;
  }
  const optim::Schedule joined = warmup(2, optim::schedule::linear(1, 0, 4));
  EXPECT_EQ((std::vector{joined(0), joined(1), joined(2), joined(3), joined(9)}),
            (std::vector{0.5, 1.0, 1.0, 0.75, 0.0}));
  EXPECT_EQ(constant(0.5)(7), 0.5);
  EXPECT_ERROR("schedule::cosine: expected at least 1 step", cosine(0));
}

}  // namespace
}  // namespace kiln::test
