#include <algorithm>
#include <functional>
#include <memory>
#include <sstream>
#include <utility>

#include "core/scoped_value.hpp"
#include "kiln/cpu.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"
#include "support/general.hpp"

namespace kiln::test {
namespace {

using fusion::Context;
using fusion::Group;
using Action = std::function<void(Context&)>;

/// Takes element-wise ops, by default two, at a fixed score, and runs them as it is told.
class PairProvider final : public fusion::Provider {
 public:
  PairProvider(std::string name, int score, Action action, std::size_t ops = 2)
      : name_(std::move(name)), score_(score), action_(std::move(action)), ops_(ops) {}

  std::string name() const override { return name_; }
  std::uint32_t version() const override { return 3; }
  std::unique_ptr<fusion::Fuser> make_fuser() const override { return std::make_unique<Fuser>(*this); }
  std::unique_ptr<fusion::Optimization> restore(std::uint32_t version,
                                                std::span<const std::byte> bytes) const override {
    restored_version = version;
    restored_bytes.assign(bytes.begin(), bytes.end());
    return std::make_unique<Optimization>(action_);
  }

  mutable std::uint32_t restored_version = 0;
  mutable std::vector<std::byte> restored_bytes;

 private:
  struct Optimization final : fusion::Optimization {
    explicit Optimization(Action run_as) : action(std::move(run_as)) {}
    void run(Context& context) const override { action(context); }
    std::vector<std::byte> save() const override { return {std::byte{4}, std::byte{2}}; }

    Action action;
  };

  struct Fuser final : fusion::Fuser {
    explicit Fuser(const PairProvider& owner) : provider(owner) {}
    bool handles(const ops::Op& op) const override { return std::holds_alternative<ops::Map>(op); }
    bool accept(const Group& group) override { return group.nodes.size() <= provider.ops_; }
    int score(const Group& group) const override {
      return group.nodes.size() == provider.ops_ ? provider.score_ : 0;
    }
    std::unique_ptr<fusion::Optimization> finish(const Group& /*group*/) override {
      return std::make_unique<Optimization>(provider.action_);
    }

    const PairProvider& provider;
  };

  std::string name_;
  int score_;
  Action action_;
  std::size_t ops_;
};

/// Hands out a built-in provider's optimizations only after they have been saved and restored.
class RoundTripProvider final : public fusion::Provider {
 public:
  using Restore = std::function<std::unique_ptr<fusion::Optimization>(const fusion::State&)>;

  RoundTripProvider(std::shared_ptr<fusion::Provider> inner, Restore restore)
      : inner_(std::move(inner)), restore_(std::move(restore)) {}

  std::string name() const override { return inner_->name(); }
  std::unique_ptr<fusion::Fuser> make_fuser() const override { return std::make_unique<Fuser>(*this); }
  std::unique_ptr<fusion::Optimization> restore(std::uint32_t version,
                                                std::span<const std::byte> bytes) const override {
    return inner_->restore(version, bytes);
  }

 private:
  struct Fuser final : fusion::Fuser {
    explicit Fuser(const RoundTripProvider& owner) : provider(owner), inner(owner.inner_->make_fuser()) {}
    bool handles(const ops::Op& op) const override { return inner->handles(op); }
    bool accept(const Group& group) override { return inner->accept(group); }
    int score(const Group& group) const override { return inner->score(group); }
    std::unique_ptr<fusion::Optimization> finish(const Group& group) override {
      return provider.restore_(fusion::save(provider, *inner->finish(group)));
    }

    const RoundTripProvider& provider;
    std::unique_ptr<fusion::Fuser> inner;
  };

  std::shared_ptr<fusion::Provider> inner_;
  Restore restore_;
};

/// Puts the CPU's registry and the switches back as they were.
class FusionRegistry : public testing::Test {
 protected:
  void SetUp() override { sync(default_device()); }

  void TearDown() override {
    fusion::set_log(nullptr);
    fusion::set_verify(false);
    for (const std::string& name : registry.names()) registry.remove(name);
    for (const auto& provider : Cpu::fusion_providers()) registry.add(provider);
  }

  void add_pair(const std::string& name, int score, const Action& action) {
    registry.add(std::make_shared<PairProvider>(name, score, action));
  }

  static Action answer(float value) {
    return [value](Context& context) {
      context.set(context.group().nodes.back().results[0], full<Cpu>({2}, value));
    };
  }

  /// `x * factor + 1` at [1, 2], with the product dropped before the queue runs.
  static Tensor<> pair(double factor = 3) { return tensor({1.F, 2.F}) * factor + 1; }

  DeviceGuard guard{Device("cpu")};
  fusion::Registry& registry = fusion::registry<Cpu>();
};

TEST_F(FusionRegistry, AddsRemovesAndLists) {
  EXPECT_EQ(registry.names(), (std::vector<std::string>{"elementwise", "reduce", "matmul", "batch"}));
  EXPECT_EQ(registry.remove("unknown"), nullptr);
  const std::shared_ptr<fusion::Provider> removed = registry.remove("elementwise");
  Tensor<> y;
  EXPECT_EQ(cost_of([&] { y = pair(); }).launches, 2);

  registry.add(removed);
  EXPECT_EQ(registry.names().back(), "elementwise");
  EXPECT_EQ(cost_of([&] { y = pair(); }).launches, 1);
  EXPECT_THROW(registry.add(removed), fusion::RegistryError);
  EXPECT_ERROR("\"elementwise\" already", registry.add(removed));
  EXPECT_ERROR("null", registry.add(nullptr));
  EXPECT_EQ(fusion::registry<General>().names().front(), "elementwise");
}

TEST_F(FusionRegistry, ARepeatedQueueIsPlannedOnce) {
  const std::int64_t before = registry.stats().plans_made;
  add_pair("declines", 0, answer(-1));
  for (int i = 0; i < 10; ++i) {
    EXPECT_TRUE(holds(pair(i), {i + 1.0, 2 * i + 1.0}));
    EXPECT_TRUE(holds(-pair(i), {-i - 1.0, -2 * i - 1.0}));
  }
  EXPECT_EQ(registry.stats().plans_made - before, 2);
}

TEST_F(FusionRegistry, TheBuiltInFusersNeedNoNewPlanForNewSizes) {
  const Tensor<> all = tensor({1.0, 2.0, 3.0, 4.0, 5.0, 6.0});
  const auto plans_for = [&](const std::function<Tensor<>(const Tensor<>&)>& formula) {
    const std::int64_t before = registry.stats().plans_made;
    for (std::int64_t length = 2; length <= 6; ++length) {
      const auto total = static_cast<double>(length * (length + 1) * (2 * length + 1)) / 6;
      const Tensor<> y = formula(all.slice(0, 0, length));
      EXPECT_TRUE(holds(y, {2 * total + 1}));
    }
    return registry.stats().plans_made - before;
  };
  EXPECT_EQ(plans_for([](const Tensor<>& x) { return matmul(x, x) * 2 + 1; }), 2);
  nn::KvCache<> cache(8);
  const Tensor<> token = ones({1, 1, 1, 4});
  const std::int64_t before = registry.stats().plans_made;
  for (int position = 0; position < 8; ++position) {
    const auto attend = [&] {
      const auto [keys, values] = cache.append(token * 2 + 1, token * 3);
      return scaled_dot_product_attention(token, keys, values) * 2 + 1;
    };
    const Tensor<> y = attend();
    EXPECT_TRUE(holds_about(y, {7, 7, 7, 7}));
  }
  EXPECT_LE(registry.stats().plans_made - before, 3);
}

TEST_F(FusionRegistry, TheBestScoreWinsAndTheEarlierATie) {
  add_pair("ties with elementwise", 1, answer(10));
  EXPECT_TRUE(holds(pair(), {4, 7}));
  add_pair("first", 5, answer(20));
  add_pair("second", 5, answer(30));
  EXPECT_TRUE(holds(pair(), {20, 20}));
  add_pair("best", 6, answer(40));
  EXPECT_TRUE(holds(pair(), {40, 40}));
}

TEST_F(FusionRegistry, AProviderMayReplaceALoneOp) {
  registry.add(std::make_shared<PairProvider>("lone", 1, answer(50), 1));
  EXPECT_TRUE(holds(-tensor({1.F, 2.F}), {50, 50}));
}

TEST_F(FusionRegistry, AnOptimizationRunsOriginalOpsAndSeesTodaysScalars) {
  add_pair("half by hand", 5, [](Context& context) {
    context.run_unfused(0);
    const double factor = std::get<ops::Map>(context.call(0).op).scalars[1]->real();
    const Group::Node& second = context.group().nodes[1];
    context.set(second.results[0], context.get<Cpu>(second.inputs[0]) + 100 * factor);
  });
  EXPECT_TRUE(holds(pair(3), {303, 306}));
  EXPECT_TRUE(holds(pair(4), {404, 408}));
}

TEST_F(FusionRegistry, AnOptimizationThatFailsRunsUnfusedFromThenOn) {
  const std::vector<std::pair<const char*, Action>> mistakes = {
      {"gave up", [](Context&) { throw Error("gave up"); }},
      {"has not computed", [](Context&) {}},
      {"must be f32 [2]",
       [](Context& context) { context.set(context.group().nodes[1].results[0], zeros<Cpu>({3})); }},
      {"an input of its group", [](Context& context) { context.set(0, zeros<Cpu>({2})); }},
      {"no node 2", [](Context& context) { context.run_unfused(2); }},
      {"another backend", [](Context& context) { static_cast<void>(context.get<General>(0)); }},
      {"backend below", [](Context&) { static_cast<void>(zeros({2})); }},
  };
  for (const auto& [words, action] : mistakes) {
    std::ostringstream log;
    fusion::set_log(&log);
    add_pair("faulty", 5, action);
    const std::int64_t before = registry.stats().recoveries;
    EXPECT_TRUE(holds(pair(3), {4, 7}) && holds(pair(4), {5, 9}));
    EXPECT_EQ(registry.stats().recoveries - before, 1);
    EXPECT_TRUE(mentions(log.str(), words));
    registry.remove("faulty");
    fusion::set_log(nullptr);
  }
}

TEST_F(FusionRegistry, AKernelThatDoesNotCompileLeavesItsInputForTheUnfusedOps) {
  const DeviceGuard general(device_named("general"));
  const detail::ScopedValue limit(General::most_arguments, 4);
  const std::int64_t before = fusion::registry<General>().stats().recoveries;
  Tensor<> x = tensor({1.F, 2.F, 3.F});
  EXPECT_EQ(cost_of([&] { x = -((((x + 1) * 2) - 3) * 4 + 5); }).launches, 6);
  EXPECT_TRUE(holds(x, {-9, -17, -25}));
  EXPECT_EQ(fusion::registry<General>().stats().recoveries - before, 1);
}

TEST_F(FusionRegistry, RestoredBuiltInsRunFused) {
  for (const std::string& name : registry.names()) {
    const auto restore = [&](const fusion::State& state) { return registry.restore(state); };
    registry.add(std::make_shared<RoundTripProvider>(registry.remove(name), restore));
  }
  const Tensor<> x = tensor({{1.F, 2.F}, {3.F, 4.F}});
  const Tensor<> other = tensor({5.F});
  std::vector<Tensor<>> y(2);
  EXPECT_EQ(cost_of([&] { y[0] = pair(); }).launches, 1);
  EXPECT_EQ(cost_of([&] { y[1] = x - mean(x, 1, true); }).launches, 1);
  EXPECT_TRUE(holds(y[0], {4, 7}) && holds(y[1], {-0.5, 0.5, -0.5, 0.5}));
  EXPECT_EQ(cost_of([&] { y[0] = matmul(x, x) + x; }).launches, 1);
  EXPECT_TRUE(holds(y[0], {8, 12, 18, 26}));
  EXPECT_EQ(cost_of([&] { y = {x * 2, other * 3}; }).launches, 1);
  EXPECT_TRUE(holds(y[0], {2, 4, 6, 8}) && holds(y[1], {15}));
  EXPECT_EQ(registry.states().size(), 4U);
}

TEST_F(FusionRegistry, AStateOfAnotherGroupIsNotRun) {
  registry.add(registry.remove("batch"));
  EXPECT_TRUE(holds(-pair(), {-4, -7}));
  const fusion::State other = registry.states().at(0);
  const auto restore = [&](const fusion::State&) { return registry.restore(other); };
  registry.add(std::make_shared<RoundTripProvider>(registry.remove("elementwise"), restore));
  const std::int64_t before = registry.stats().recoveries;
  EXPECT_TRUE(holds(pair(), {4, 7}));
  EXPECT_EQ(registry.stats().recoveries - before, 1);
}

TEST_F(FusionRegistry, TheStateOfVersion1StaysTheSame) {
  registry.add(registry.remove("batch"));
  EXPECT_TRUE(holds(pair(), {4, 7}));
  const fusion::State state = registry.states().at(0);
  std::uint64_t checksum = 0;
  for (const std::byte byte : std::span(state.bytes).last(8))
    checksum = checksum << 8 | std::to_integer<std::uint64_t>(byte);
  EXPECT_EQ(state.name + " " + std::to_string(state.version), "elementwise 1");
  EXPECT_EQ(checksum, 13285971802457850741U);
}

TEST_F(FusionRegistry, RestoreRefusesWhatItCannotTrust) {
  const auto provider = std::make_shared<PairProvider>("pair", 5, answer(0));
  registry.add(provider);
  EXPECT_TRUE(holds(pair(), {0, 0}));
  const fusion::State state = registry.states().at(0);
  EXPECT_NE(registry.restore(state), nullptr);
  EXPECT_EQ(provider->restored_version, 3U);
  EXPECT_EQ(provider->restored_bytes, (std::vector{std::byte{4}, std::byte{2}}));

  EXPECT_ERROR("no provider of that name", registry.restore({"other", 3, state.bytes}));
  EXPECT_ERROR("version 4 is newer", registry.restore({"pair", 4, state.bytes}));
  EXPECT_ERROR("damaged", registry.restore({"pair", 2, state.bytes}));
  EXPECT_ERROR("damaged", registry.restore({"elementwise", 1, state.bytes}));
  for (std::size_t i = 0; i < state.bytes.size(); ++i) {
    fusion::State changed = state;
    changed.bytes[i] ^= std::byte{1};
    EXPECT_THROW(registry.restore(changed), fusion::RegistryError);
    changed.bytes.resize(i);
    EXPECT_THROW(registry.restore(changed), fusion::RegistryError);
  }
}

TEST_F(FusionRegistry, TheLogShowsEachPlanOnce) {
  registry.add(registry.remove("batch"));
  std::ostringstream log;
  fusion::set_log(&log);
  EXPECT_TRUE(holds(pair(), {4, 7}));
  const std::string first = log.str();
  EXPECT_TRUE(mentions(first, "fused by elementwise: mul add"));
  EXPECT_TRUE(mentions(first, "nest over [2]") && mentions(first, "f32 = mul(v0, v1)"));
  EXPECT_TRUE(holds(pair(), {4, 7}));
  EXPECT_EQ(log.str(), first);
}

TEST_F(FusionRegistry, VerifyingNamesTheFirstDifference) {
  fusion::set_verify(true);
  EXPECT_TRUE(holds(pair(), {4, 7}));
  add_pair("wrong", 5, answer(4));
  const Tensor<> y = pair();
  EXPECT_ERROR(
      "\"wrong\" changes the f32 [2] result of add, op 1 of [mul add]: element 1 is 4 fused and 7 unfused",
      y.to_vector<float>());
}

TEST_F(FusionRegistry, AQueuedOpRunsUnderTheSettingsOfItsCall) {
  add_pair("reports TF32", 5, [](Context& context) { answer(get_tf32() ? 1 : 0)(context); });
  const Tensor<> before = pair();
  set_tf32(true);
  const Tensor<> during = pair();
  set_tf32(false);
  EXPECT_TRUE(holds(during, {1, 1}) && holds(before, {0, 0}));
}

}  // namespace
}  // namespace kiln::test
