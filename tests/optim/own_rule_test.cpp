// An optimizer that an application makes from a rule of its own.
#include <cmath>

#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "train/task.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(OwnRule);

using T = Tensor<>;

struct Lion {
  double beta1 = 0.9, beta2 = 0.99, weight_decay = 0;

  void describe(optim::Description& about) {
    about.name = "Lion";
    about.option("beta1", beta1);
    about.option("beta2", beta2);
    about.option("weight_decay", weight_decay);
    about.moment("exp_avg");
  }

  void update(optim::Update<>& u) const {
    Tensor<>& mean = u.moments[0];
    const Tensor<> direction = sign(mean * beta1 + u.gradient * (1 - beta1));
    u.parameter = u.parameter - u.lr * (direction + u.parameter * weight_decay);
    mean = mean * beta2 + u.gradient * (1 - beta2);
  }
};

TEST_P(OwnRule, FollowsItsFormulaInGroupsAndUnderCapture) {
  for (const bool is_captured : {false, true}) {
    const Cell<> weight(tensor({1.0, -2.0}).require_grad());
    const Cell<> bias(tensor({1.0}).to(DType::f16).require_grad());
    optim::RuleOptimizer<Lion> optimizer({weight}, 0.25, {.weight_decay = 0.5});
    optimizer.add_param_group({bias}, [](Lion& rule) { rule.weight_decay = 0; });
    const auto plain = [&] { optimizer.step((sum(weight.value()) - sum(bias.value())).backward()); };
    auto captured = capture(plain);
    std::vector want{1.0, -2.0};
    for (const double lr : {0.25, 0.25, 0.25, 0.125}) {
      optimizer.set_lr(lr);
      is_captured ? captured() : plain();
      for (double& value : want) value -= lr * (1 + 0.5 * value);
    }
    EXPECT_TRUE(holds_about(weight.value(), want));
    EXPECT_TRUE(holds(bias.value(), {1.875}));
    EXPECT_TRUE(holds_about(optimizer.state(bias).at("exp_avg").value(), {std::pow(0.99, 4) - 1}));
    EXPECT_TRUE(holds(optimizer.state(bias).at("step").value(), {4}));
  }
}

TEST(OwnRules, ResumeInFitAndKeepTheirOptions) {
  const DeviceGuard on_cpu{Device("cpu")};
  const ScratchFolder folder;
  const auto trained = [](const FitOptions& options, double beta1 = 0.8) {
    Task task;
    optim::RuleOptimizer<Lion> optimizer(nn::parameters(task.model), 0.02, {.beta1 = beta1});
    task.fit(optimizer, options);
    return task.weight().to_vector<float>();
  };
  FitOptions options{.epochs = 2, .schedule = optim::schedule::cosine(10)};
  const std::vector<float> whole = trained(options);
  options.folder = folder.path();
  options.should_stop = stop_after(7);
  EXPECT_NE(trained(options), whole);
  options.should_stop = {};
  EXPECT_ERROR("its beta1 of group 0 is 0.8, not 0.5", trained(options, 0.5));
  EXPECT_EQ(trained(options), whole);

  Task task;
  optim::RuleOptimizer<Lion> loaded(nn::parameters(task.model), 1);
  io::save_checkpoint(folder.path() / "own.safetensors",
                      optim::RuleOptimizer<Lion>(nn::parameters(task.model), 0.5, {.beta2 = 0.25}));
  io::load_checkpoint(folder.path() / "own.safetensors", loaded);
  EXPECT_EQ(loaded.options().beta2, 0.25);
  EXPECT_EQ(loaded.lr(), 0.5);
}

struct Careless {
  std::function<void(optim::Update<>&)> mistake;
  std::string moment = "velocity";

  void describe(optim::Description& about) const {
    about.name = "Careless";
    about.moment(moment);
  }
  void update(optim::Update<>& u) const { mistake(u); }
};

TEST(OwnRules, AreRefusedBeforeTheyCanSpoilAStep) {
  const Cell<> weight(ones({2, 2}).require_grad());
  const Cell<> bias(ones({2}).require_grad());
  const auto make = [&](const Careless& rule) {
    return optim::RuleOptimizer<Careless>({weight, bias}, 1, rule);
  };
  EXPECT_ERROR("Careless: the moment name 'step' is taken", make({{}, "step"}));
  EXPECT_ERROR("gave velocity as f32[]", make({[](auto& u) { u.moments[0] = sum(u.gradient); }}));
  EXPECT_ERROR("gave the result as i64", make({[](auto& u) { u.parameter = u.parameter.to(DType::i64); }}));
  EXPECT_ERROR("a moment that its describe does not list",
               make({[](auto& u) { u.moments[1] = u.gradient; }}));
  EXPECT_ERROR("trying Careless on parameter 1: sum",
               make({[](auto& u) { u.parameter -= sum(u.gradient, 1); }}));
  EXPECT_TRUE(holds(weight.value(), {1, 1, 1, 1}));
}

}  // namespace
}  // namespace kiln::test
