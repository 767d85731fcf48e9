#include <cmath>
#include <csignal>

#include "kiln/data.hpp"
#include "kiln/io.hpp"
#include "kiln/train.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"
#include "train/task.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Fitting, (std::vector<std::string>{"cpu", "general", "cuda"}));

using T = Tensor<>;
using End = FitResult::End;

TEST_P(Fitting, RefusesTheOptimizerOfAnotherModel) {
  Task task;
  const Task other;
  optim::Sgd optimizer(nn::parameters(other.model));
  EXPECT_ERROR("the optimizer of another model", task.fit(optimizer, {}));
}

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

TEST_P(Fitting, AccumulationEndsWithItsEpoch) {
  for (const bool captures : {false, true}) {
    nn::Parameter<> w(zeros({1}));
    optim::Sgd optimizer(nn::parameters(w), {.lr = 1});
    DataLoader loader(TensorDataset(tensor({2.F, 4.F, 6.F, 10.F, 30.F})));
    loader.next();
    const FitResult result = fit(w, optimizer, loader, [&](const T& x) { return mean(w.value() * x); },
                                 {.epochs = 2, .accumulation = 3, .capture = captures, .stream = nullptr});
    EXPECT_EQ(result.steps, 4);
    EXPECT_TRUE(holds_about(w.value(), {-2 * (4 + 20)}));
  }
}

/// Sequences of four tokens, of which from none to all count.
struct Padded {
  static Task::Loader loader(std::int64_t batch_size) {
    const T targets = tensor(
        {{0, 1, 2, 1}, {2, -100, -100, -100}, {-100, -100, -100, -100}, {1, 0, -100, -100}, {0, 2, 2, -100}});
    return Task::Loader(TensorDataset(sin(arange(60.0)).reshape({5, 3, 4}), targets),
                        {.batch_size = batch_size});
  }

  Record fit(std::int64_t batch_size, std::int64_t accumulation) {
    optim::Sgd optimizer(nn::parameters(scale), {.lr = 1});
    auto training = loader(batch_size);
    auto validation = loader(batch_size);
    const auto measure = [&](const T& x, const T& y) {
      const T logits = x * scale.value();
      const T loss = cross_entropy(logits, y);
      const T mask = (y >= 0).to(DType::f32);
      return Metrics<>{{"loss", loss},
                       {"bits", loss.detach() / std::log(2.0)},
                       {"mixed", 0.5 * loss - mean(square(x))},
                       {"masked", sum(x.select(1, 0) * mask) / clamp(sum(mask), 1, 100)},
                       {"plain", mean(x)},
                       {"accuracy", accuracy(logits, y)}};
    };
    return kiln::fit(scale, optimizer, training, validation, measure,
                     {.accumulation = accumulation, .stream = nullptr})
        .history.at(0);
  }

  nn::Parameter<> scale{ones({1})};
};

TEST_P(Fitting, PaddingMakesNothingDependOnTheBatchSize) {
  Padded whole;
  const Record want = whole.fit(5, 1);
  for (const std::int64_t batch_size : {1, 2, 3}) {
    Padded parts;
    const Record got = parts.fit(batch_size, 5);
    EXPECT_TRUE(agrees(parts.scale.value(), whole.scale.value(), 1e-5));
    ASSERT_EQ(got.values.size(), want.values.size());
    for (const auto& [name, value] : want.values)
      EXPECT_NEAR(got.values.at(name), value, 1e-5) << name << " in batches of " << batch_size;
  }
}

TEST_P(Fitting, SkipsABatchThatIsNotFinite) {
  for (const bool captures : {false, true}) {
    const auto train = [&](const T& x) {
      manual_seed(0);
      nn::Sequential<> model{nn::BatchNorm1d<>(1), nn::Linear<>(1, 1)};
      optim::Adam optimizer(nn::parameters(model), {.lr = 0.1});
      DataLoader loader(TensorDataset(x.unsqueeze(1)), {.batch_size = 2});
      const auto loss = [&](const T& batch) { return mse_loss(model(batch), batch); };
      const History history =
          fit(model, optimizer, loader, loss, {.epochs = 2, .capture = captures, .stream = nullptr}).history;
      return std::pair(nn::state_dict(model), history.back().values);
    };
    const auto [want, clean] = train(tensor({1.F, 2.F, 3.F, 7.F}));
    const auto [got, logged] = train(tensor({1.F, 2.F, NAN, 0.F, 3.F, 7.F}));
    for (const auto& [name, value] : want) EXPECT_TRUE(agrees(got.at(name), value, 1e-6)) << name;
    EXPECT_NEAR(logged.at("loss"), clean.at("loss"), 1e-5);
    EXPECT_EQ(logged.at("skipped_steps"), 1);
    EXPECT_FALSE(clean.contains("skipped_steps"));
  }
}

TEST_P(Fitting, KeepsARateThatIsSetWhileItRuns) {
  const auto rates_with = [](const optim::Schedule& schedule) {
    Task task;
    optim::Sgd optimizer(nn::parameters(task.model), {.lr = 0.5});
    const auto lower_once = [&, steps = 0]() mutable {
      if (++steps == 1) optimizer.set_lr(optimizer.lr() / 4);
      return false;
    };
    std::vector<double> rates;
    for (const Record& record :
         task.fit(optimizer,
                  {.steps = 3, .validate_every = 1, .schedule = schedule, .should_stop = lower_once})
             .history)
      rates.push_back(record.values.at("lr"));
    rates.push_back(optimizer.lr());
    return rates;
  };
  EXPECT_EQ(rates_with({}), (std::vector{0.5, 0.125, 0.125, 0.125}));
  EXPECT_EQ(rates_with(optim::schedule::step(1, 0.5)), (std::vector{0.5, 0.0625, 0.03125, 0.125}));
}

TEST_P(Fitting, KnowsWhichWayAMetricIsBetter) {
  const auto end_with = [](const std::string& name, std::optional<bool> maximize = {}) {
    Task task;
    task.change = [&, calls = 0](Metrics<>& metrics) mutable { metrics[1] = {name, tensor(++calls)}; };
    return task.fit({.epochs = 3, .monitor = name, .maximize = maximize, .patience = 1}).end;
  };
  for (const char* const name : {"accuracy", "Top5", "mean IoU"})
    EXPECT_EQ(end_with(name), End::finished) << name;
  for (const char* const name : {"mse", "dice_loss", "top1 error"})
    EXPECT_EQ(end_with(name), End::stopped_early) << name;
  EXPECT_EQ(end_with("accuracy", false), End::stopped_early);
  EXPECT_EQ(end_with("sharpness", true), End::finished);
  EXPECT_ERROR("set .maximize", end_with("sharpness"));
}

TEST_P(Fitting, RefusesNamesThatCollideBeforeTheFirstStep) {
  Task task;
  const T before = task.weight();
  const auto fit_with = [&](const std::string& name) {
    task.change = [&](Metrics<>& metrics) { metrics[1].first = name; };
    task.fit({});
  };
  for (const char* const name : {"lr", "step", "skipped_steps"}) EXPECT_ERROR("of its own", fit_with(name));
  EXPECT_ERROR("two metrics are called 'loss'", fit_with("loss"));
  EXPECT_ERROR("'val_loss' is the column", fit_with("val_loss"));
  EXPECT_ERROR("expected UTF-8", fit_with("caf\xE9"));
  EXPECT_TRUE(agrees(task.weight(), before));
}

TEST_P(Fitting, AccuracyTakesTheUsualTargets) {
  const T logits = tensor({{5.F, 0.F, 1.F}, {0.F, 1.F, 5.F}, {0.F, 5.F, 1.F}, {5.F, 1.F, 0.F}});
  const T targets = tensor({0, 2, 1, 1});
  EXPECT_TRUE(holds(accuracy(logits, targets), {0.75}));
  EXPECT_TRUE(holds(accuracy(logits, targets.unsqueeze(1)), {0.75}));
  EXPECT_TRUE(holds(accuracy(logits, one_hot(targets, 3).to(DType::f32) * 0.9), {0.75}));
  EXPECT_TRUE(holds(accuracy(logits.transpose(0, 1).unsqueeze(0), targets.unsqueeze(0)), {0.75}));
  EXPECT_TRUE(holds(accuracy(logits, tensor({0, -100, -1, 1})), {0.5}));
  EXPECT_TRUE(holds(accuracy(logits, targets, /*ignore_index=*/1), {1}));

  const T single = tensor({2.F, -1.F, 3.F, -4.F});
  EXPECT_TRUE(holds(accuracy(single, tensor({1, 0, 0, 0})), {0.75}));
  EXPECT_TRUE(holds(accuracy(single.unsqueeze(1), tensor({1.F, 0.F, 0.F, 0.F}).unsqueeze(1)), {0.75}));
  EXPECT_ERROR("need targets of shape [4]", accuracy(logits, tensor({0})));
  EXPECT_ERROR("accuracy: index 3", accuracy(logits, tensor({0, 1, 2, 3})).item<float>());
}

TEST(HistoryFiles, KeepNamesAsText) {
  const ScratchFolder folder;
  const std::string odd = "<a>&\1\xFF\xEF\xBF\xBF";
  const History history{{1, {{"=1+1", -2}, {" @x;y", 1}, {"a-b", 3}}}};
  save_csv(folder.path() / "log.csv", history);
  EXPECT_EQ(read_file(folder.path() / "log.csv"), "step,\"' @x;y\",'=1+1,a-b\n1,1,-2,3\n");
  save_svg(folder.path() / "loss.svg", {{1, {{odd, 1}}}}, {odd});
  EXPECT_TRUE(mentions(read_file(folder.path() / "loss.svg"), ">&lt;a&gt;&amp;\uFFFD\uFFFD\uFFFD</text>"));
  EXPECT_ERROR("another name", save_csv(folder.path() / "log.csv", {{1, {{"step", 1}}}}));
}

}  // namespace
}  // namespace kiln::test
