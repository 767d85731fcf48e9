#include <csignal>

#include "kiln/data.hpp"
#include "kiln/io.hpp"
#include "kiln/train.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Fitting, (std::vector<std::string>{"cpu", "general", "cuda"}));

using T = Tensor<>;
using End = FitResult::End;

/// Tells which of two numbers is larger.
struct Task {
  static DataLoader<TensorDataset<Default, 2>> loader(std::int64_t count,
                                                      const DataLoaderOptions<>& options) {
    const T x = sin(arange(2.0 * static_cast<double>(count)) * 1.7).reshape({count, 2});
    return DataLoader(TensorDataset(x, argmax(x, 1)), options);
  }

  explicit Task(double dropout = 0.1, std::int64_t batch = 8)
      : training(loader(40, {.batch_size = batch, .shuffle = true})) {
    manual_seed(2);
    model = {nn::Linear<>{2, 8}, nn::Dropout<>{dropout}, nn::Linear<>{8, 2}};
  }

  FitResult fit(FitOptions options, double lr = 0.05) {
    options.stream = nullptr;
    optim::Adam optimizer(nn::parameters(model), {.lr = lr});
    FitResult result = kiln::fit(
        model, optimizer, training, validation, [&](const T& x, const T& y) { return measure(x, y); },
        options);
    EXPECT_EQ(optimizer.lr(), lr);
    return result;
  }
  Metrics<> measure(const T& x, const T& y) const {
    const T logits = model(x);
    return {{"loss", cross_entropy(logits, y)}, {"right, share", accuracy(logits, y)}};
  }
  T weight() const { return nn::state_dict(model).at("0.weight"); }

  nn::Sequential<> model;
  DataLoader<TensorDataset<Default, 2>> training;
  DataLoader<TensorDataset<Default, 2>> validation = loader(11, {.batch_size = 8});
};

TEST_P(Fitting, LearnsValidatesAndLogs) {
  const ScratchFolder folder;
  Task task;
  const FitResult result = task.fit(
      {.epochs = 8, .max_grad_norm = 1, .autocast = DType::f16, .capture = true, .folder = folder.path()});
  EXPECT_EQ(result.end, End::finished);
  ASSERT_EQ(result.history.size(), 8);
  EXPECT_EQ(result.history.back().step, 40);
  EXPECT_GT(result.history.back().values.at("val_right, share"), 0.9);
  EXPECT_TRUE(task.model.at<nn::Dropout<>>(1).mode.is_training());

  nn::eval(task.model);
  const auto [x, y] = Task::loader(11, {.batch_size = 11}).next();
  EXPECT_NEAR(result.history.back().values.at("val_loss"), task.measure(x, y)[0].second.item<double>(), 2e-3);
  EXPECT_TRUE(read_file(folder.path() / "log.csv")
                  .starts_with("step,loss,lr,\"right, share\",val_loss,\"val_right, share\"\n5,"));
  EXPECT_TRUE(mentions(read_file(folder.path() / "loss.svg"), ">val_loss</text>"));
}

TEST_P(Fitting, AccumulationEqualsALargerBatch) {
  Task whole(0, 40);
  whole.fit({.steps = 3});
  Task parts(0, 16);
  parts.fit({.steps = 3, .accumulation = 3});
  EXPECT_TRUE(agrees(parts.weight(), whole.weight(), 1e-4));
}

TEST_P(Fitting, CtrlCSavesAndTheRunGoesOnAsIfNothingHadHappened) {
  set_deterministic(true);
  const ScratchFolder folder;
  FitOptions options{.epochs = 3, .schedule = optim::schedule::one_cycle(15), .capture = true};
  Task straight;
  const History want = straight.fit(options).history;

  options.folder = folder.path();
  {
    const InterruptGuard interrupt;
    FitOptions hit = options;
    hit.should_stop = [steps = 0]() mutable {
      return ++steps == 7 && std::raise(SIGINT) == 0 && InterruptGuard::is_raised();
    };
    const FitResult result = Task().fit(hit);
    EXPECT_EQ(result.end, End::interrupted);
    EXPECT_EQ(result.steps, 7);
    EXPECT_EQ(std::raise(SIGPIPE), 0);
  }
  Task resumed;
  const History got = resumed.fit(options).history;
  set_deterministic(false);
  EXPECT_TRUE(agrees(resumed.weight(), straight.weight()));
  ASSERT_EQ(got.size(), 3);
  for (std::size_t i = 0; i < got.size(); ++i) {
    for (const auto& [name, value] : want[i].values) EXPECT_EQ(got[i].values.at(name), value) << name;
  }
}

TEST_P(Fitting, StopsEarlyAndKeepsTheBestWeights) {
  const ScratchFolder folder;
  Task once;
  once.fit({.steps = 2});
  Task task;
  // The loss falls, so its first value stays the largest.
  const FitResult result =
      task.fit({.epochs = 9, .validate_every = 2, .maximize = true, .patience = 2, .folder = folder.path()});
  EXPECT_EQ(result.end, End::stopped_early);
  EXPECT_EQ(result.steps, 6);
  EXPECT_TRUE(
      agrees(io::load_safetensors(folder.path() / "best.safetensors").at("0.weight"), once.weight(), 1e-6));
  EXPECT_ERROR("cannot monitor 'f1'", task.fit({.monitor = "f1"}));
  EXPECT_ERROR("fit: expected accumulation from 1", task.fit({.accumulation = 0}));
  EXPECT_ERROR("cannot make the folder", task.fit({.folder = folder.path() / "log.csv"}));
}

}  // namespace
}  // namespace kiln::test
