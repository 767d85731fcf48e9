#include "runtime/graph/launch_gate.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "kiln/core/error.hpp"

namespace kiln::detail::runtime {
namespace {

using Words = std::vector<std::uint64_t>;

/// A device that lists the first parameter of each launch that reaches it.
class LaunchGateTest : public testing::Test {
 protected:
  struct Code final : LaunchGate::Launchable {
    explicit Code(Words*& stream) : target(stream) {}
    void launch(std::span<const std::uint64_t> parameters) const override {
      target->push_back(parameters[0]);
    }
    Words*& target;
  };

  struct Replay final : CommandGraph {
    explicit Replay(Words& stream) : target(stream) {}
    void launch() const override { target.insert(target.end(), launches.begin(), launches.end()); }
    Words& target;
    Words launches;
  };

  std::unique_ptr<CommandGraph> record(const std::function<void()>& work) {
    if (!can_record_) throw Error("no graphs");
    auto graph = std::make_unique<Replay>(ran_);
    target_ = &graph->launches;
    work();
    target_ = &ran_;
    return graph;
  }

  void launch(std::uint64_t parameter) { gate_.launch(code_, {&parameter, 1}); }

  Words run(const Words& parameters) {
    gate_.run_together([&] { std::ranges::for_each(parameters, [&](std::uint64_t each) { launch(each); }); });
    return std::exchange(ran_, {});
  }

  Words ran_;
  Words* target_ = &ran_;
  bool can_record_ = true;
  std::shared_ptr<const LaunchGate::Launchable> code_ = std::make_shared<Code>(target_);
  LaunchGate gate_{[this](const auto& work) { return record(work); }};
};

TEST_F(LaunchGateTest, RecurringLaunchesBecomeGraphsAroundOneThatChanges) {
  for (std::uint64_t step = 0; step < 10; ++step) {
    const Words launches{1, 2, 3, 100 + step, 4, 5, 6, 7};
    const std::int64_t before = gate_.graphs_launched();
    EXPECT_EQ(run(launches), launches);
    EXPECT_EQ(gate_.graphs_launched() - before, step < 3 ? 0 : 2) << step;
  }
  EXPECT_EQ(run({3, 2, 1}), (Words{3, 2, 1}));
}

TEST_F(LaunchGateTest, AGraphIsNotLaunchedForOtherCode) {
  for (int step = 0; step < 5; ++step) run({1, 2, 3});
  Words elsewhere;
  Words* target = &elsewhere;
  code_ = nullptr;
  code_ = std::make_shared<Code>(target);
  EXPECT_EQ(run({1, 2, 3}), Words());
  EXPECT_EQ(elsewhere, (Words{1, 2, 3}));
}

TEST_F(LaunchGateTest, AnotherThreadsLaunchComesAfterTheHeldOnes) {
  run({1, 2});
  gate_.run_together([&] {
    launch(1);
    launch(2);
    EXPECT_EQ(ran_, Words());
    std::thread([&] { launch(9); }).join();
    EXPECT_EQ(ran_, (Words{1, 2, 9}));
  });
}

TEST_F(LaunchGateTest, NothingIsHeldDuringAPauseOrAfterAnError) {
  run({1, 2});
  const auto work = [&] {
    {
      const LaunchGate::Pause pause(gate_);
      launch(1);
      EXPECT_EQ(ran_, Words{1});
    }
    launch(2);
    throw Error("stop");
  };
  EXPECT_THROW(gate_.run_together(work), Error);
  EXPECT_EQ(ran_, (Words{1, 2}));
}

TEST_F(LaunchGateTest, LaunchesThatCannotBeRecordedGoOutSingly) {
  can_record_ = false;
  for (int step = 0; step < 6; ++step) EXPECT_EQ(run({1, 2, 3}), (Words{1, 2, 3}));
  EXPECT_EQ(gate_.graphs_launched(), 0);
}

}  // namespace
}  // namespace kiln::detail::runtime
