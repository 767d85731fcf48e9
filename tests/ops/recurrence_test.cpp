// The linear recurrence against its loop in f64 on the CPU, whose gradients autodiff finds.
#include <algorithm>
#include "../../examples/bdh/model.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"
#include "support/tuning.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(LinearRecurrence, main_device_names());
KILN_SUITE_ON(FusedRecurrence, (std::vector<std::string>{"cpu", "general", "cuda", "vulkan"}));
KILN_SUITE_ON(RecurrenceInTiles, (std::vector<std::string>{"cuda"}));
KILN_SUITE_ON(RecurrenceOnHost, (std::vector<std::string>{"cpu"}));

using T = Tensor<>;
using Result = RecurrenceResult<>;
/// Of the query, the key, the value, the state and the decay.
using Form = std::function<Result(const std::vector<T>&)>;

Result fused(const std::vector<T>& x) { return linear_recurrence(x[0], x[1], x[2], x[3], x[4]); }

Result looped(const std::vector<T>& x) { return bdh::looped_recurrence(x[0], x[1], x[2], x[3], x[4]); }

Result quadratic(const std::vector<T>& x) {
  const std::int64_t steps = x[0].size(2);
  const T times = arange(steps, {.dtype = x[0].dtype()}).unsqueeze(1);
  const T decay = x[4].reshape({-1, 1, 1});
  const T weights = tril(pow(decay, relu(times - times.transpose(0, 1))), -1);
  return {matmul(matmul(x[0], x[1].transpose(2, 3)) * weights, x[2]) + pow(decay, times) * matmul(x[0], x[3]),
          matmul((x[1] * pow(decay, steps - times)).transpose(2, 3), x[2]) + pow(decay, steps) * x[3]};
}

Result in_two_calls(const std::vector<T>& x) {
  const auto part = [&](std::int64_t first, std::int64_t end, const T& state) {
    return fused(
        {x[0].slice(2, first, end), x[1].slice(2, first, end), x[2].slice(2, first, end), state, x[4]});
  };
  const std::int64_t steps = x[0].size(2);
  const Result first = part(0, steps / 2, x[3]);
  const Result second = part(steps / 2, steps, first.state);
  return {cat({first.output, second.output}, 2), second.state};
}

struct Problem {
  std::int64_t steps, keys, values;
  /// One for each head, or none for two heads without decay.
  std::vector<double> decays = {0.37, 0.99};
  bool has_state = true;
  bool shares_values = true;
  DType dtype = DType::f32;
  Placement placement = Placement::dense;
  bool learns_decays = true;
};

std::vector<T> inputs_of(const Problem& p, Rng& rng) {
  const std::int64_t heads = p.decays.empty() ? 2 : std::ssize(p.decays);
  const DType wide = detail::compute_type(p.dtype);
  std::vector<T> x;
  for (const Shape& shape : {Shape{2, heads, p.steps, p.keys}, Shape{2, heads, p.steps, p.keys},
                             Shape{2, p.shares_values ? 1 : heads, p.steps, p.values}}) {
    Array values = rng.array(shape, -1, 1);
    x.push_back(place(values, p.dtype, p.placement));
  }
  x.push_back(p.has_state ? to_tensor(rng.array({2, heads, p.keys, p.values}), wide) : T());
  x.push_back(p.decays.empty() ? T() : to_tensor({{heads}, p.decays}, wide));
  for (T& input : x) input = input.defined() ? input.require_grad() : input;
  if (!p.learns_decays) x[4] = x[4].detach();
  return x;
}

void expect_right(const Problem& p, const Form& form = fused) {
  SCOPED_TRACE(testing::Message() << p.dtype << ", " << p.steps << " steps of " << p.keys << " by "
                                  << p.values << ", " << p.decays.size() << " decays, state " << p.has_state);
  const Device cpu("cpu-nofusion");
  Rng rng(p.steps);
  const std::vector<T> given = inputs_of(p, rng);
  const Result got = form(given);
  const T of_output = to_tensor(rng.array(got.output.shape(), -1, 1), p.dtype);
  const T of_state = to_tensor(rng.array(got.state.shape(), -1, 1), p.dtype);
  const auto gradients_of = [&](const Result& result) {
    const auto weighed = [](const T& x, const T& weights) { return sum(x * weights.to(x.device())); };
    return (weighed(result.output, of_output) + weighed(result.state, of_state)).backward();
  };
  const Gradients gradients = gradients_of(got);

  const DeviceGuard on_cpu(cpu);
  std::vector<T> wide = given;
  for (T& x : wide) x = x.defined() ? x.detach().to(cpu).to(DType::f64).require_grad() : x;
  const Result want = looped(wide);
  const Gradients slopes = gradients_of(want);
  const double allowed = tolerance(p.dtype);
  EXPECT_EQ(got.output.dtype(), p.dtype);
  EXPECT_EQ(got.state.dtype(), detail::compute_type(p.dtype));
  EXPECT_TRUE(is_near(Array::of(got.output), Array::of(want.output), allowed)) << "the output";
  EXPECT_TRUE(is_near(Array::of(got.state), Array::of(want.state), allowed)) << "the state";
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].defined() || !given[i].requires_grad()) continue;
    EXPECT_TRUE(is_near(Array::of(gradients[given[i]]), Array::of(slopes[wide[i]]), allowed))
        << "the gradient of input " << i;
  }
}

TEST_P(LinearRecurrence, ReadsBeforeItWrites) {
  const auto steps = [](const T& x) { return x.reshape({1, 1, 3, 1}); };
  const auto [output, state] =
      linear_recurrence(steps(tensor({1.0, 2.0, 3.0})), steps(tensor({1.0, 1.0, 2.0})),
                        steps(tensor({4.0, 8.0, 1.0})), full({1, 1, 1, 1}, 2.0), tensor({0.5}));
  EXPECT_TRUE(holds_about(output, {2, 6, 16.5}));
  EXPECT_TRUE(holds_about(state, {3.75}));
}

TEST_P(LinearRecurrence, FusedLoopedAndQuadraticFormsAgree) {
  for (const Form& form : std::vector<Form>{fused, looped, quadratic, in_two_calls})
    expect_right({9, 3, 5}, form);
}

TEST_P(LinearRecurrence, CarriesTheStateBetweenChunks) {
  const Forced chunks(TunedOp::linear_recurrence, "chunks/32");
  expect_right({100, 5, 3, {0, 0.37, 0.99, 1, -0.9, 1.01}});
  EXPECT_EQ(latest_choice(TunedOp::linear_recurrence).winner, "chunks/32");
  expect_right({67, 3, 5, {}, false, false});
  expect_right({96, 8, 16, {0.37, 0.99}, true, false, DType::f16});
}

TEST_P(LinearRecurrence, TakesOneStep) {
  expect_right({1, 7, 5, {0, 0.37}});
  expect_right({1, 7, 5, {}, false, false});
}

TEST_P(LinearRecurrence, PassesTheStateThroughNoSteps) {
  Rng rng(1);
  const std::vector<T> x = inputs_of({0, 2, 1, {0, 0.5}}, rng);
  const auto [output, state] = fused(x);
  EXPECT_EQ(output.shape(), Shape(2, 2, 0, 1));
  EXPECT_TRUE(agrees(state, x[3]));
  const Gradients gradients = (sum(output) + sum(state)).backward();
  EXPECT_TRUE(agrees(gradients[x[3]], ones_like(x[3])));
  EXPECT_TRUE(holds(gradients[x[4]], {0, 0}));
  EXPECT_EQ(gradients[x[0]].shape(), x[0].shape());
  EXPECT_TRUE(holds(linear_recurrence(x[0], x[1], x[2]).state, std::vector<double>(8)));
}

TEST_P(RecurrenceInTiles, HoldsAtSizesOnAndOffTheTiles) {
  for (const char* name : {"tiles/256", "tiles/512", "tiles/1024"}) {
    const Forced tiles(TunedOp::linear_recurrence, name);
    expect_right({600, 24, 72, {}, false, false, DType::f16});
  }
  const Forced tiles(TunedOp::linear_recurrence, "tiles/256");
  expect_right({2, 24, 72, {}, true, false, DType::f16, Placement::reversed});
}

TEST_P(RecurrenceInTiles, HoldsInBf16WithDecays) {
  if (error_from([] {
        const Forced tiles(TunedOp::linear_recurrence, "tiles");
        const T x = ones({1, 1, 600, 1}, {.dtype = DType::bf16});
        EXPECT_TRUE(holds(linear_recurrence(x, x, x).output.slice(2, 0, 2), {0, 1}));
      })
          .value_or("")
          .find("does not take") != std::string::npos)
    GTEST_SKIP() << "this GPU is older than Ampere";
  for (const char* name : {"tiles/256", "tiles/512", "tiles/1024"}) {
    const Forced tiles(TunedOp::linear_recurrence, name);
    // The decay's gradient is left to the chunks.
    // The first three decays are forgotten within a chunk, and the fourth within a long one.
    expect_right({1100,
                  5,
                  3,
                  {0, 0.37, -0.6, 0.85, 0.995, 1.001},
                  true,
                  true,
                  DType::bf16,
                  Placement::misaligned,
                  false});
  }
  const Forced tiles(TunedOp::linear_recurrence, "tiles/256");
  expect_right({257, 256, 256, {0.55, 0.999}, false, true, DType::bf16, Placement::dense, false});
}

TEST_P(RecurrenceOnHost, HoldsAtEveryChunkLengthDtypeAndPlacement) {
  for (const char* name : {"chunks/32", "chunks/64", "chunks/128", "chunks/256", "chunks/512", "general"}) {
    const Forced chunks(TunedOp::linear_recurrence, name);
    expect_right({512, 4, 6, {0, 0.37, 0.999}});
    expect_right({301, 7, 2, {0.9, 1}, false, false, DType::f64, Placement::reversed});
  }
  const Forced chunks(TunedOp::linear_recurrence, "chunks/32");
  expect_right({130, 16, 16, {0.37, 0.999}, true, true, DType::bf16, Placement::gapped});
  expect_right({131, 1, 1, {0, 0.9}, true, true, DType::f64}, in_two_calls);
  expect_right({1, 3, 2, {0.5}, true, true, DType::bf16});
}

TEST_P(RecurrenceOnHost, TheDecaysGradientMayExceedTheRangeOfF16) {
  const T x = ones({1, 1, 512, 1}, {.dtype = DType::f16});
  const T decay = ones({1}).require_grad();
  const T last = linear_recurrence(x, x, x, {}, decay).output[{0, 0, -1, 0}];
  EXPECT_TRUE(holds(last, {511}));
  EXPECT_TRUE(holds(last.backward()[decay], {511.0 * 512 / 2}));
}

TEST_P(RecurrenceOnHost, TakesEmptySizes) {
  for (const auto& [query, value] : {std::pair{Shape{0, 2, 40, 3}, Shape{0, 1, 40, 2}},
                                     {{1, 0, 40, 3}, {1, 1, 40, 2}},
                                     {{1, 2, 40, 0}, {1, 2, 40, 2}},
                                     {{1, 2, 40, 3}, {1, 1, 40, 0}}}) {
    const T q = ones(query).require_grad();
    const T decay = ones({query[1]}).require_grad();
    const T output = linear_recurrence(q, q, ones(value), {}, decay).output;
    EXPECT_TRUE(agrees(output, zeros({query[0], query[1], 40, value[3]})));
    const Gradients gradients = sum(output).backward();
    EXPECT_TRUE(agrees(gradients[q], zeros(query)));
    EXPECT_TRUE(agrees(gradients[decay], zeros({query[1]})));
  }
}

TEST_P(RecurrenceOnHost, HasSecondDerivativesAcrossChunks) {
  const Forced chunks(TunedOp::linear_recurrence, "chunks/32");
  Rng rng(2);
  const T key = to_tensor(rng.array({1, 2, 67, 1}, -1, 1), DType::f64).require_grad();
  const T value = to_tensor(rng.array({1, 1, 67, 1}, -1, 1), DType::f64);
  const T decay = tensor({0.0, 0.95}, {.dtype = DType::f64}).require_grad();
  EXPECT_TRUE(gradgradcheck(
      [&](const T& k, const T& g) { return sum(linear_recurrence(k, k, value, {}, g).output * value, 2); },
      {key, decay}));
}

TEST_P(RecurrenceOnHost, NeedsMemoryInProportionToTheSteps) {
  const T x = randn({1, 1, 16384, 16}).require_grad();
  const T decay = tensor({0.9}).require_grad();
  release_unused_memory(device());
  // All scores would take 1 GiB, and a state for each step 16 MiB for each of the passes.
  const Forced chunks(TunedOp::linear_recurrence, "chunks/64");
  const std::int64_t before = settled_stats().bytes_in_use;
  set_memory_limit(device(), settled_stats().bytes_reserved + (48 << 20));
  const auto error = error_from([&] {
    const T output = linear_recurrence(x, x, x, {}, decay).output;
    EXPECT_LT(settled_stats().bytes_in_use - before, 2 << 20) << "backward keeps only the inputs";
    EXPECT_TRUE(all(isfinite(sum(output).backward()[decay])).item<bool>());
  });
  set_memory_limit(device(), std::nullopt);
  EXPECT_EQ(error, std::nullopt);
}

TEST_P(RecurrenceOnHost, TimesItsChunkLengths) {
  const T x = randn({2, 2, 200, 80});
  const T output = linear_recurrence(x, x, x).output;
  const TuningChoice choice = latest_choice(TunedOp::linear_recurrence);
  EXPECT_EQ(choice.basis, TuningChoice::Basis::timed);
  EXPECT_EQ(std::ranges::count_if(choice.candidates, [](const auto& each) { return each.seconds > 0; }), 3);
  EXPECT_TRUE(agrees(output, matmul(tril(matmul(x, x.transpose(2, 3)), -1), x), 1e-5));
}

TEST_P(RecurrenceOnHost, ObeysAutocast) {
  const Autocast autocast;
  const T x = ones({1, 1, 2, 1});
  const auto [output, state] = linear_recurrence(x, x, x, full({1, 1, 1, 1}, 1000.5));
  EXPECT_EQ(output.dtype(), DType::bf16);
  EXPECT_TRUE(holds(state, {1002.5}));
}

TEST_P(RecurrenceOnHost, NamesAWrongArgument) {
  const T q = zeros({2, 3, 4, 5});
  const T v = zeros({2, 1, 4, 6});
  EXPECT_ERROR("expected one floating dtype, got f32, f64 and f32",
               linear_recurrence(q, q.to(DType::f64), v));
  EXPECT_ERROR("got [2, 3, 4, 5], [2, 3, 4, 5] and [2, 2, 4, 6]",
               linear_recurrence(q, q, zeros({2, 2, 4, 6})));
  EXPECT_ERROR("got [3, 4, 5], [3, 4, 5] and [1, 4, 6]", linear_recurrence(q[0], q[0], v[0]));
  EXPECT_ERROR("state of shape [2, 3, 5, 6], got f32 [2, 3, 6, 5]",
               linear_recurrence(q, q, v, zeros({2, 3, 6, 5})));
  EXPECT_ERROR("floating decay of shape [3], got i64 [3]", linear_recurrence(q, q, v, {}, arange(3)));
  EXPECT_ERROR("the query is on cpu, but the decay on cpu-nofusion",
               linear_recurrence(q, q, v, {}, ones({3}).to(Device("cpu-nofusion"))));
}

TEST_P(FusedRecurrence, OneStepIsOneKernel) {
  const T q = randn({1, 4, 1, 64});
  const T v = randn({1, 1, 1, 64});
  const T decay = rand({4});
  Result result{{}, randn({1, 4, 64, 64})};
  EXPECT_EQ(cost_of([&] { result = linear_recurrence(q, q, v, std::move(result.state), decay); }).launches,
            1);
}

TEST_P(FusedRecurrence, ALastStateThatIsDroppedCostsNothing) {
  const T x = randn({1, 2, 40, 8}).require_grad();
  Result both;
  T output;
  const auto with_state = [&] { both = linear_recurrence(x, x, x); };
  cost_of(with_state);
  EXPECT_LT(cost_of([&] { output = linear_recurrence(x, x, x).output; }).launches,
            cost_of(with_state).launches);
}

TEST_P(FusedRecurrence, CanBeCaptured) {
  const Forced chunks(TunedOp::linear_recurrence, "chunks/32");
  const auto slope = [](const T& given, const T& decay) {
    const T x = given.require_grad();
    return sum(sin(linear_recurrence(x, x, x, {}, decay).output)).backward()[x];
  };
  auto captured = capture(slope);
  for (int call = 0; call < 3; ++call) {
    const T x = randn({1, 2, 70, 4});
    const T decay = rand({2});
    EXPECT_TRUE(agrees(captured(x, decay), slope(x, decay), 1e-5));
  }
}

}  // namespace
}  // namespace kiln::test
