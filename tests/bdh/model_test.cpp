#include "bdh/reader.hpp"
#include "kiln/io.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Bdh, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));
KILN_SUITE_ON(BdhOnHost, (std::vector<std::string>{"cpu"}));

using T = Tensor<>;
using bdh::Positions;

constexpr bdh::FusedKernels all_fused{true, true, true};
constexpr double allowed = 1e-4;

/// PyTorch's weights and results; see fixtures/make_fixtures.py.
T recorded(const std::string& name) { return io::SafetensorsFile(fixture("bdh.safetensors")).load(name); }

bdh::Model small_model(Positions positions, const bdh::FusedKernels& fused, std::int64_t rollout = 1) {
  bdh::Model model({2, 8, 2, 2, 0.1, positions, rollout}, fused);
  for (const auto& [name, cell] : nn::named_parameters(model)) cell.set(recorded("state/" + name));
  nn::eval(model);
  return model;
}

TEST_P(Bdh, MatchesPyTorch) {
  const T tokens = recorded("tokens");
  for (const auto& [name, positions] :
       {std::pair<std::string, Positions>{"decay/", Positions::decay}, {"rotary/", Positions::rotary}}) {
    for (const bool is_fused : {true, false}) {
      if (!is_fused && compiles_kernels()) continue;
      SCOPED_TRACE(name + (is_fused ? "fused" : "looped"));
      const bdh::Model model = small_model(positions, {.enabled = is_fused});
      EXPECT_TRUE(agrees(model(tokens).select(1, -1), recorded(name + "last_logits"), allowed));
      const T loss = model.loss(tokens, roll(tokens, -1, 1));
      EXPECT_TRUE(agrees(loss, recorded(name + "loss"), allowed));
      const Gradients gradients = loss.backward();
      for (const auto& [key, cell] : nn::named_parameters(model)) {
        const T want = recorded(std::string(name).append("gradient/").append(key));
        EXPECT_TRUE(agrees(gradients[cell] / amax(abs(want)), want / amax(abs(want)), allowed)) << key;
      }
    }
  }
}

void expect_same_rollout(Positions positions, std::int64_t repeats) {
  SCOPED_TRACE(repeats);
  const T tokens = recorded("tokens").slice(1, 0, 3);
  const bdh::Model fused = small_model(positions, all_fused, repeats);
  const bdh::Model passes = small_model(positions, {.enabled = true}, repeats);
  bdh::State one;
  bdh::State other;
  const T got = fused(tokens, &one);
  const T want = passes(tokens, &other);
  EXPECT_TRUE(agrees(got, want, allowed));
  EXPECT_TRUE(agrees(one.layers[1], other.layers[1], allowed));
  EXPECT_TRUE(holds(one.position, {3}));
  EXPECT_TRUE(
      agrees(sum(sin(got)).backward()[fused.enc], sum(sin(want)).backward()[passes.enc], 10 * allowed));
}

TEST_P(Bdh, FusedRolloutEqualsItsPasses) { expect_same_rollout(Positions::decay, 2); }

TEST_P(BdhOnHost, EveryRolloutDoes) {
  for (const std::int64_t repeats : {1, 2, 4, 8, 16}) {
    for (const Positions positions : {Positions::decay, Positions::rotary})
      expect_same_rollout(positions, repeats);
  }
}

TEST_P(BdhOnHost, RolloutRepeatsATokenAtItsPosition) {
  const T tokens = recorded("tokens").slice(1, 0, 5);
  const auto repeated = [&](Positions positions) {
    return small_model(positions, all_fused)(repeat_interleave(tokens, 4, 1)).slice(1, 3, {}, 4);
  };
  EXPECT_TRUE(agrees(small_model(Positions::decay, {}, 4)(tokens), repeated(Positions::decay), allowed));
  EXPECT_FALSE(agrees(small_model(Positions::rotary, {}, 4)(tokens), repeated(Positions::rotary), 1e-2));
}

TEST_P(BdhOnHost, TheFlagsDecideWhatIsFused) {
  const T tokens = recorded("tokens").slice(1, 0, 16);
  const NoGrad no_grad;
  const auto launches = [&](const bdh::FusedKernels& fused, std::int64_t repeats) {
    const bdh::Model model = small_model(Positions::decay, fused, repeats);
    T logits;
    return cost_of([&] { logits = model(tokens); }).launches;
  };
  EXPECT_EQ(launches({false, true, true}, 2), launches({true, false, true}, 2));
  EXPECT_LT(8 * launches(all_fused, 2), launches({true, true, false}, 2));
}

// The loop fuses several steps into one launch, so only a long sequence tells the two apart.
TEST_P(BdhOnHost, TheFusedRecurrenceTakesFewerLaunchesThanTheLoop) {
  const T tokens = repeat_interleave(recorded("tokens").slice(1, 0, 16), 64, 1);
  const NoGrad no_grad;
  const auto launches = [&](const bdh::FusedKernels& fused) {
    const bdh::Model model = small_model(Positions::decay, fused, 1);
    // The first call also launches the tuner's trials.
    T logits = model(tokens);
    return cost_of([&] { logits = model(tokens); }).launches;
  };
  EXPECT_LT(launches({true, true, false}), launches({}));
}

TEST_P(Bdh, AReaderFollowsTheWholePassInConstantMemory) {
  const T tokens = recorded("tokens")[0];
  const bdh::Model model = small_model(Positions::rotary, all_fused, compiles_kernels() ? 1 : 2);
  const T want = model(tokens.unsqueeze(0))[0].detach();
  bdh::Reader reader(model);
  EXPECT_TRUE(agrees(reader.read(tokens.slice(0, 0, 10)), want[9], allowed));
  std::int64_t bytes = 0;
  for (std::int64_t t = 10; t < tokens.size(0); ++t) {
    EXPECT_TRUE(agrees(reader.read(narrow(tokens, 0, t, 1)), want[t], allowed)) << t;
    if (t == 15) bytes = settled_stats().bytes_in_use;
  }
  EXPECT_EQ(settled_stats().bytes_in_use, bytes);
}

TEST_P(BdhOnHost, TrainsWithAMultiplierOf128) {
  const bdh::Model model({.layers = 1, .multiplier = 128}, all_fused);
  EXPECT_EQ(model.enc.value().shape(), Shape(4, 256, 8192));
  const T tokens = arange(4).unsqueeze(0);
  optim::Sgd optimizer(nn::parameters(model), {.lr = 0.01});
  const T before = model.loss(tokens, tokens + 1);
  optimizer.step(before.backward());
  EXPECT_LT(model.loss(tokens, tokens + 1).item<double>(), before.item<double>() - 0.1);
}

}  // namespace
}  // namespace kiln::test
