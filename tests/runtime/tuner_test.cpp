#include "runtime/tuning/tuner.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>

#include "kiln/cpu.hpp"
#include "runtime/engine.hpp"
#include "runtime/scratch_folder.hpp"
#include "runtime/stack.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/engines.hpp"
#include "support/tuning.hpp"

namespace kiln::test {
namespace {

namespace runtime = detail::runtime;
using Basis = TuningChoice::Basis;

/// A device that only has memory.
class IdleDriver final : public Driver {
 public:
  DeviceTraits traits() const override {
    return {.name = "idle", .memory_bytes = 1 << 30, .hardware = "Idle"};
  }
  std::byte* allocate(std::size_t bytes) override { return host().allocate(bytes); }
  void release(std::byte* address, std::size_t bytes) noexcept override { host().release(address, bytes); }
  void upload(std::span<const std::byte> /*source*/, std::byte* /*target*/) override {}
  void download(const std::byte* /*source*/, std::span<std::byte> /*target*/) override {}
  void sync() override {}
  std::unique_ptr<Kernel> compile(const detail::ir::DeviceProgram& /*program*/) override { return nullptr; }
  bool is_recording() const override { return records; }
  double least_timed_work() const override { return least_work; }

  bool records = false;
  double least_work = 100;

 private:
  static Driver& host() { return engine_of<Cpu>({}).driver(); }
};

/// A product with the candidates "slow", "fast/0" and "fast/1", and "unlikely", which is not promising.
class Tuning : public testing::Test {
 protected:
  void TearDown() override { set_deterministic(false); }

  /// Gives the candidate that ran last, or "general".
  std::string run(std::int64_t size = 8) {
    const TensorSpec spec{{size, size}, DType::f32};
    const auto matrix = [&] { return engine.allocate(spec, detail::row_major(2)); };
    const runtime::Arrays inputs{matrix(), matrix()};
    const runtime::ArrayRef result = matrix();
    runs.clear();
    const bool has_run =
        tuner->run({engine, {ops::Matmul{}, {spec}}, inputs, *result}, [&] { return list(); });
    return has_run ? runs.back() : "general";
  }

  void restart() { tuner.emplace(runtime::DiskCache(folder.path())); }
  static TuningChoice choice() { return tuning_choices().back(); }
  IdleDriver& driver() { return static_cast<IdleDriver&>(engine.driver()); }

  ScratchFolder folder;
  runtime::Engine engine{std::make_unique<IdleDriver>()};
  std::optional<runtime::Tuner> tuner{runtime::DiskCache(folder.path())};
  std::string version = "1";
  std::string broken;
  std::string starved;
  std::vector<std::string> runs;

 private:
  runtime::Candidates list() {
    runtime::Candidates candidates;
    for (const std::string name : {"slow", "fast/0", "fast/1", "unlikely"}) {
      const auto launch = [this, name](const runtime::Operands& /*operands*/,
                                       const Ref<runtime::Allocation>& /*workspace*/) {
        if (broken == name) throw Error(name + " cannot launch");
        if (starved == name) throw OutOfMemory("no workspace");
        runs.push_back(name);
        if (name == "slow" || name == "fast/0") std::this_thread::sleep_for(std::chrono::milliseconds(2));
      };
      candidates.push_back({name, launch, 0, name != "unlikely", version});
    }
    return candidates;
  }
};

TEST_F(Tuning, TimesThePromisingCandidatesOnce) {
  EXPECT_EQ(run(), "fast/1");
  EXPECT_EQ(std::ranges::count(runs, "unlikely"), 0);
  EXPECT_EQ(run(), "fast/1");
  EXPECT_EQ(runs.size(), 1);

  const TuningChoice seen = choice();
  EXPECT_EQ(seen.device, "idle");
  EXPECT_EQ(seen.winner, "fast/1");
  EXPECT_EQ(seen.basis, Basis::timed);
  EXPECT_EQ(seen.calls, 2);
  EXPECT_TRUE(seen.problem.starts_with("f32[8, 8] strides [8, 1]")) << seen.problem;
  ASSERT_EQ(seen.candidates.size(), 4);
  EXPECT_GT(seen.candidates[0].seconds, 0);
  EXPECT_EQ(seen.candidates[3].seconds, 0);
}

TEST_F(Tuning, TheWinnerIsKeptOnDiskForOneVersionAndProblem) {
  run();
  restart();
  EXPECT_EQ(run(), "fast/1");
  EXPECT_EQ(runs.size(), 1);
  EXPECT_EQ(choice().basis, Basis::cached);
  run(9);
  EXPECT_EQ(choice().basis, Basis::timed);

  restart();
  version = "2";
  run();
  EXPECT_EQ(choice().basis, Basis::timed);
}

TEST_F(Tuning, ADamagedEntryIsTimedAgain) {
  run();
  for (const auto& file : folder.files())
    std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  restart();
  EXPECT_EQ(run(), "fast/1");
  EXPECT_EQ(choice().basis, Basis::timed);
}

TEST_F(Tuning, NothingIsTriedInARecording) {
  driver().records = true;
  EXPECT_EQ(run(), "slow");
  EXPECT_EQ(runs.size(), 1);
  EXPECT_TRUE(folder.files().empty());

  driver().records = false;
  EXPECT_EQ(run(), "fast/1");
  driver().records = true;
  EXPECT_EQ(run(), "fast/1");
}

TEST_F(Tuning, DeterminismAndSmallProblemsTakeTheFirstThatRuns) {
  EXPECT_EQ(run(4), "slow");
  run();
  set_deterministic(true);
  EXPECT_EQ(run(), "slow");
  EXPECT_EQ(runs.size(), 1);
  EXPECT_EQ(choice().basis, Basis::untimed);
  broken = "slow";
  EXPECT_EQ(run(9), "fast/0");
}

TEST_F(Tuning, SmallProblemsThatKeepChangingAreNotAllRemembered) {
  driver().least_work = 1e30;
  const std::size_t before = tuning_choices().size();
  broken = "slow";
  for (std::int64_t size = 1; size <= 1100; ++size) ASSERT_EQ(run(size), "fast/0");
  EXPECT_EQ(tuning_choices().size() - before, 1024);
}

TEST_F(Tuning, ACandidateThatFailsIsPassedOver) {
  broken = "fast/1";
  EXPECT_NE(run(), "general");
  EXPECT_EQ(choice().candidates[2].seconds, 0);
}

TEST_F(Tuning, ACallThatTheWinnerFailsGoesTheGeneralWay) {
  run();
  restart();
  broken = "fast/1";
  EXPECT_EQ(run(), "general");
  EXPECT_EQ(choice().failures, 1);
  starved = std::exchange(broken, {});
  EXPECT_EQ(run(), "general");
  starved.clear();
  EXPECT_EQ(run(), "fast/1");
}

TEST_F(Tuning, ACandidateOrAFamilyCanBeForced) {
  for (const auto& [name, winner] : std::map<std::string, std::string>{
           {"slow", "slow"}, {"unlikely", "unlikely"}, {"fast", "fast/1"}, {"general", "general"}}) {
    const Forced forced(TunedOp::matmul, name);
    EXPECT_EQ(run(), winner);
    EXPECT_EQ(choice().winner, winner);
  }
  const Forced elsewhere(TunedOp::conv, "slow");
  EXPECT_EQ(run(), "fast/1");
}

TEST_F(Tuning, AForcedCandidateThatCannotRunIsAnError) {
  const Forced misspelt(TunedOp::matmul, "fas");
  EXPECT_ERROR("matmul: the forced candidate \"fas\" does not take f32[8, 8]", run());
  EXPECT_ERROR("on idle; those that do are slow, fast/0, fast/1, unlikely, general", run());
  const Forced failing(TunedOp::matmul, broken = "slow");
  EXPECT_ERROR("slow cannot launch", run());
}

KILN_SUITE_ON(TunedOps, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));

TEST_P(TunedOps, QueuedOpsKeepTheCandidateThatWasForcedAtTheirCall) {
  const Tensor<> x = ones({5, 7});
  Tensor<> product;
  {
    const Forced forced(TunedOp::matmul, "general");
    product = matmul(x, x.transpose(0, 1));
  }
  EXPECT_EQ(latest_choice(TunedOp::matmul).winner, "general");
  EXPECT_TRUE(holds(product, std::vector<double>(25, 7)));
}

TEST_P(TunedOps, EveryCandidateGivesTheGeneralResult) {
  Rng rng(1);
  const Tensor<> x = to_tensor(rng.array({2, 20, 9, 9}));
  const Tensor<> weight = to_tensor(rng.array({4, 20, 3, 3})).require_grad();
  const auto convolve = [&] { return conv2d(x, weight, {}, {.stride = 2}); };
  const std::map<TunedOp, std::function<Tensor<>()>> computations = {
      {TunedOp::matmul, [&] { return relu(linear(x, x[0][0], x[1][1][1])); }},
      {TunedOp::conv, convolve},
      {TunedOp::conv_weight_grad, [&] { return sum(square(convolve())).backward()[weight]; }}};
  for (const auto& [op, compute] : computations) {
    const Forced general(op, "general");
    const Array want = Array::of(compute());
    const std::vector<std::string> candidates = candidates_for(op, compute);
    EXPECT_FALSE(candidates.empty());
    for (const std::string& candidate : candidates) {
      const Forced forced(op, candidate);
      EXPECT_TRUE(is_near(Array::of(compute()), want, tolerance(DType::f32))) << candidate;
      EXPECT_EQ(latest_choice(op).winner, candidate);
    }
  }
}

KILN_SUITE_ON(TunedGraphs, (std::vector<std::string>{"cuda-nofusion", "vulkan-nofusion"}));

TEST_P(TunedGraphs, AProblemThatIsNewInARecordingIsNotTimed) {
  if (device().info().is_software) GTEST_SKIP() << "a software device times nothing";
  const Forced all_of_them(TunedOp::matmul, GetParam().starts_with("cuda") ? "cublas" : "tiles");
  const Tensor<> x = ones({264, 200});
  const Tensor<> y = ones({200, 312});
  const Tensor<> control = matmul(x, x.transpose(0, 1));
  ASSERT_NE(latest_choice(TunedOp::matmul).basis, Basis::untimed);

  Tensor<> product;
  const auto graph = runtime::engine_below("test", detail::erase(x).executor()).driver().record([&] {
    product = matmul(x, y);
  });
  graph->launch();
  EXPECT_EQ(latest_choice(TunedOp::matmul).basis, Basis::untimed);
  EXPECT_TRUE(holds(product, std::vector<double>(product.numel(), 200)));
}

}  // namespace
}  // namespace kiln::test
