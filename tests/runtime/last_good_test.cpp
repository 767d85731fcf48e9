// A cell keeps its last good value, whenever the device finds the fault.
#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(LastGood);

using T = Tensor<>;
using Step = std::function<void(const T&)>;

constexpr std::int64_t bad = 7;

T pick(const T& position) { return gather(tensor({10.0, 20.0, 30.0}), 0, position); }

/// Runs `step` on each index without a read in between, and expects one error if any of them is bad. A device
/// that knows of the fault at once may throw it from a replay.
void run_through(const Step& step, const std::vector<std::int64_t>& indices) {
  std::optional<std::string> error;
  for (const std::int64_t index : indices) {
    if (auto thrown = error_from([&] { step(tensor({index})); })) error = thrown;
  }
  if (auto thrown = error_from([] { sync(default_device()); })) error = thrown;
  EXPECT_EQ(error.has_value(), std::ranges::count(indices, bad) > 0) << error.value_or("");
}

/// The function as it is, and captured.
std::vector<Step> forms_of(const Step& step) {
  const auto captured = std::make_shared<Captured<Step>>(step);
  return {step, [captured](const T& x) { (*captured)(x); }};
}

TEST_P(LastGood, AnUpdateFromABadIndexDoesNotHappen) {
  const Cell<> total(zeros({1}));
  for (const Step& add : forms_of([&](const T& index) { total.set(total.value() + pick(index)); })) {
    total.set(zeros({1}));
    run_through(add, {0, 1, bad});
    EXPECT_TRUE(holds(total.value(), {30}));
    run_through(add, {2, 2, 2, bad});
    EXPECT_TRUE(holds(total.value(), {120}));
    run_through(add, {0});
    EXPECT_TRUE(holds(total.value(), {130}));
  }
}

TEST_P(LastGood, AGuardedStepTakesNoLaunchesForEachParameter) {
  if (GetParam().ends_with("nofusion") || GetParam().starts_with("cpu") || GetParam() == "toy")
    GTEST_SKIP() << "Only a GPU's fused updates share launches.";
  const auto launches_for = [](int count) {
    std::vector<nn::Parameter<>> weights(count, nn::Parameter<>(ones({4})));
    optim::Adam optimizer(nn::parameters(weights));
    auto step = capture([&](const T& index) {
      Gradients gradients;
      const T gradient = pick(index) * ones({4});
      for (const nn::Parameter<>& weight : weights) gradients.set(weight.value(), gradient);
      optimizer.step(gradients);
    });
    const T index = tensor({1});
    for (int i = 0; i < 4; ++i) step(index);
    return cost_of([&] { step(index); }).launches;
  };
  EXPECT_EQ(launches_for(6), launches_for(2));
}

TEST_P(LastGood, OtherCellsGoOn) {
  const Cell<> spoilt(ones({1}));
  const Cell<> sound(ones({1}));
  const Cell<> resized(ones({2}));
  const T failed = pick(tensor({bad}));
  spoilt.set(failed * 2);
  sound.set(sound.value() + 1);
  resized.set(failed);
  EXPECT_ERROR("index 7", sync(device()));
  EXPECT_TRUE(holds(spoilt.value(), {1}) && holds(sound.value(), {2}) && holds(resized.value(), {1, 1}));
  EXPECT_ERROR("index 7", failed.item<float>());
  spoilt.set(failed);
  EXPECT_TRUE(holds(spoilt.value(), {1}));
}

TEST_P(LastGood, AScatterWithOneBadIndexWritesNothing) {
  const Cell<> table(zeros({4}));
  const std::vector<Step> writes{
      [&](const T& i) { table.set(scatter_add(table.value(), 0, cat({tensor({3}), i}), ones({2}))); },
      [&](const T& i) {
        table.set(scatter(table.value(), 0, cat({tensor({3}), i}), table.value().slice(0, 0, 2) + 1));
      },
      [&](const T& i) { table.set(slice_scatter(table.value(), pick(i) + table.value()[3], 0, 3, 4)); }};
  for (const Step& write : writes) {
    for (const Step& step : forms_of(write)) {
      run_through(step, {0, 1, 0, 1});
      const std::vector<double> before = table.value().to_vector<double>();
      run_through(step, {bad});
      EXPECT_TRUE(holds(table.value(), before));
      run_through(step, {1});
      EXPECT_FALSE(holds(table.value(), before));
    }
  }
}

TEST_P(LastGood, AGuardedWriteIsStillInPlace) {
  if (GetParam().ends_with("nofusion") || GetParam() == "vulkan-limited")
    GTEST_SKIP() << "The cell holds the value.";
  const Cell<> table(zeros({1 << 16}));
  const auto address = [&] { return to_blob(table.value()).data(); };
  const void* const home = address();
  for (std::int64_t i = 0; i < 3; ++i) table.set(scatter(table.value(), 0, tensor({i}), pick(tensor({i}))));
  sync(device());
  EXPECT_EQ(address(), home);
  table.set(table.value() + 1);
  sync(device());
  EXPECT_EQ(address(), home);
  EXPECT_TRUE(holds(table.value()[{Slice{0, 4}}], {11, 21, 31, 1}));
}

struct Classifier {
  nn::Embedding<> table{3, 4};
  nn::BatchNorm1d<> norm{4};
  nn::Linear<> out{4, 3};
  KILN_MODULE(table, norm, out);
};

enum class Fault : std::uint8_t { token, label, argument };

/// The whole state after steps on these indices.
std::vector<double> trained(const std::vector<std::int64_t>& indices, Fault fault, bool is_captured) {
  manual_seed(0);
  Classifier model;
  // The statistics do not depend on a label, and so rightly follow a batch whose label is bad.
  if (fault == Fault::label) nn::eval(model);
  optim::AdamW optimizer(nn::parameters(model), {.lr = 0.1});
  optim::GradScaler scaler({.init_scale = 4, .growth_interval = 2});
  const Step step = forms_of([&](const T& index) {
    const T varied = cat({index, tensor({0, 1})});
    const T logits = model.out(model.norm(model.table(fault == Fault::label ? arange(3) : varied)));
    optimizer.step(scaler.backward(cross_entropy(logits, fault == Fault::label ? varied : arange(3))));
  })[is_captured ? 1 : 0];
  run_through([&](const T& index) { step(fault == Fault::argument ? gather(arange(3), 0, index) : index); },
              indices);

  std::vector<double> state{scaler.scale(),
                            optimizer.state(model.out.weight.cell()).at("step").value().item<double>()};
  for (const auto& [name, value] : nn::state_dict(model)) {
    if (!name.ends_with("tracked")) std::ranges::copy(value.to_vector<double>(), std::back_inserter(state));
  }
  return state;
}

TEST_P(LastGood, TrainingSkipsExactlyTheBadSteps) {
  for (const Fault fault : {Fault::token, Fault::label, Fault::argument}) {
    const std::vector<double> want = trained({2, 1, 2, 0, 2, 1, 2}, fault, false);
    for (const bool is_captured : {false, true}) {
      const std::vector<double> got = trained({2, 1, 2, 0, bad, 2, bad, bad, 1, 2}, fault, is_captured);
      EXPECT_TRUE(agrees(tensor(got, {std::ssize(got)}), tensor(want, {std::ssize(want)}), 1e-3))
          << static_cast<int>(fault) << is_captured;
    }
  }
}

TEST_P(LastGood, NoLimitOnMemoryRuinsAModel) {
  if (compiles_kernels()) GTEST_SKIP() << "Each limit cuts the step into other kernels.";
  nn::Sequential<> model{nn::Linear<>(2, 64, {.bias = false}), nn::BatchNorm1d<>(64), nn::Dropout<>(0.5)};
  optim::Muon optimizer(nn::parameters(model.at<nn::Linear<>>(0)));
  const auto step = [&](std::int64_t rows) {
    const T loss = mean(square(model(rand({rows, 2}))));
    optimizer.step(loss.backward());
    return loss.item<float>();
  };
  step(4);
  int failures = 0;
  for (std::int64_t room = 0; room < 8 << 20; room += 1 << 20) {
    release_unused_memory(device());
    set_memory_limit(device(), settled_stats().bytes_reserved + room);
    failures += error_from([&] { step(1 << 13); }) ? 1 : 0;
    static_cast<void>(error_from([&] { sync(device()); }));
    set_memory_limit(device(), std::nullopt);
    for (const auto& [name, value] : nn::state_dict(model))
      ASSERT_TRUE(all(isfinite(value)).item<bool>()) << name;
    ASSERT_TRUE(std::isfinite(step(4)));
  }
  EXPECT_GT(failures, 0);
}

TEST_P(LastGood, ACacheTakesBackABadToken) {
  const NoGrad no_grad;
  nn::KvCache<> cache(8);
  const auto feed = [&](const T& token) {
    const T key = pick(token).reshape({1, 1});
    return sum(cache.append(key, key).first);
  };
  auto captured = capture(feed);
  for (int round = 0; round < 4; ++round, cache.clear()) {
    const auto fed = [&](std::int64_t token) {
      return (round == 0 ? feed(tensor({token})) : captured(tensor({token}))).item<float>();
    };
    EXPECT_EQ(fed(0), 10);
    EXPECT_EQ(fed(1), 30);
    if (round % 3 == 0) {
      EXPECT_ERROR("index 7", fed(bad));
    }
    EXPECT_EQ(cache.length(), 2);
    EXPECT_EQ(fed(2), 60);
  }
}

TEST_P(LastGood, ACacheReportsABadTokenBeforeItTakesTheNext) {
  nn::KvCache<> cache(8);
  const auto feed = [&](std::int64_t token) {
    const T key = pick(tensor({token})).reshape({1, 1});
    static_cast<void>(cache.append(key, key));
  };
  feed(0);
  feed(bad);
  EXPECT_ERROR("index 7", feed(1));
  EXPECT_TRUE(holds(cache.append(ones({1, 1}), ones({1, 1})).first, {10, 1}));
}

TEST_P(LastGood, ACacheKeepsItsPositionsWhenMemoryRunsOut) {
  nn::KvCache<> cache(4);
  static_cast<void>(cache.append(full({1, 1}, 5.0), ones({1, 1})));
  set_memory_limit(device(), settled_stats().bytes_reserved + (1 << 20));
  EXPECT_ERROR("cannot allocate", [&] {
    const T key = sum(cumsum(ones({1 << 28}), 0)).reshape({1, 1});
    return sum(cache.append(key, key).first).item<float>();
  }());
  set_memory_limit(device(), std::nullopt);
  EXPECT_TRUE(holds(cache.append(ones({1, 1}), ones({1, 1})).first, {5, 1}));
}

}  // namespace
}  // namespace kiln::test
