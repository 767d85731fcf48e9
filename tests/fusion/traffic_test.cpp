// How many bytes the patterns of real models move. The plans are the same on every device.
#include <algorithm>

#include "autodiff/helpers.hpp"
#include "ir/nest_builder.hpp"
#include "ir/stages.hpp"
#include "support/cost.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Traffic, std::vector<std::string>{"cpu"});
KILN_SUITE_ON(SplitRows, fused_device_names());

using T = Tensor<>;
using enum DType;

/// Without the ceilings, which take long.
Profile profile_of(const std::function<void()>& work) {
  const Device device = default_device();
  sync(device);
  return detail::runtime::engine_below("test", detail::executor<Dispatch>(device)).profiler().record([&] {
    work();
    sync(device);
  });
}

/// In tensors like `unit`, apart from what the products move.
double passes_over(const T& unit, const Profile& profile) {
  double bytes = 0;
  for (const Profile::Kernel& kernel : profile.kernels) bytes += kernel.is_product ? 0 : kernel.bytes;
  return bytes / static_cast<double>(unit.numel() * size_of(unit.dtype()));
}

#define EXPECT_PASSES(count, unit, profile) \
  EXPECT_NEAR(passes_over(unit, profile), count, 0.2) << (profile).table()

TEST_P(Traffic, AdamReadsAndWritesEachTensorOnce) {
  const Cell<> parameter(randn({64, 64}).require_grad());
  optim::AdamW optimizer(std::vector{parameter});
  const Gradients gradients = sum(square(parameter.value())).backward();
  const Profile profile = profile_of([&] { optimizer.step(gradients); });
  EXPECT_PASSES(4 + 3, parameter.value(), profile);
}

TEST_P(Traffic, AHalfGradientIsWidenedInsideTheUpdate) {
  const Cell<> weight(randn({64, 64}).require_grad());
  optim::AdamW optimizer(std::vector{weight});
  const Autocast autocast;
  const T y = linear(randn({1, 64}, {.dtype = bf16}), weight.value());
  const T seed = randn({1, 64}, {.dtype = bf16});
  const Profile profile = profile_of([&] { optimizer.step(y.backward(seed)); });
  EXPECT_PASSES(3.5 + 3, weight.value(), profile);
}

TEST_P(Traffic, CrossEntropyTurnsHalfLogitsIntoTheirGradientInOnePass) {
  const T x = randn({4, 8, 4}, {.dtype = bf16}).require_grad();
  const T weight = randn({1000, 4}, {.dtype = bf16});
  const T targets = randint(1000, {32});
  Gradients gradients;
  const Profile profile = profile_of([&] {
    const Autocast autocast;
    gradients = cross_entropy(linear(x, weight).flatten(0, 1), targets).backward();
  });
  EXPECT_PASSES(2, zeros({32, 1000}, {.dtype = bf16}), profile);
}

TEST_P(Traffic, ABiasJoinsItsProductAndItsGradientTheActivations) {
  const T x = randn({4, 16, 8});
  const T weight = randn({128, 8});
  const T bias = randn({128}).require_grad();
  const T next = randn({2, 128});
  const T seed = randn({4, 16, 2});
  T y;
  const Profile forward = profile_of([&] { y = linear(gelu(linear(x, weight, bias)), next); });
  EXPECT_PASSES(2, zeros({64, 128}), forward);
  Gradients gradients;
  const Profile backward = profile_of([&] { gradients = y.backward(seed); });
  EXPECT_PASSES(2, zeros({64, 128}), backward);

  const NoGrad no_grad;
  const Profile inference = profile_of([&] { y = gelu(linear(x, weight, bias)); });
  EXPECT_EQ(inference.kernels.back().name, "gelu");
}

TEST_P(Traffic, AWideningCastIsNotStoredForSeveralReaders) {
  const T x = randn({64, 64}, {.dtype = bf16});
  T rows;
  T columns;
  const Profile profile = profile_of([&] {
    const T wide = x.to(f32);
    rows = sum(wide, 1);
    columns = sum(wide, 0);
  });
  EXPECT_PASSES(2, x, profile);
  EXPECT_TRUE(agrees(columns, sum(x.to(f64), 0).to(f32), 1e-6));
}

TEST_P(Traffic, ACostlyFunctionIsNotRepeatedAlongABroadcast) {
  const T x = randn({256, 256});
  const T row = rand({256});
  T y;
  const Profile costly = profile_of([&] { y = x * (pow(row, row) + 1); });
  ASSERT_EQ(costly.kernels.size(), 2);
  EXPECT_EQ(costly.kernels[1].name, "fused mul");
  EXPECT_TRUE(agrees(y, (x.to(f64) * (pow(row, row) + 1).to(f64)).to(f32), 1e-6));
  EXPECT_EQ(profile_of([&] { y = x * (row * row + 1); }).kernels.size(), 1);
}

TEST_P(Traffic, TheGradientsOfPackedHeadsNeedNoCopy) {
  const T packed = randn({2, 30, 8, 16}).require_grad();
  const auto heads = [&](int first, int end) { return packed.slice(2, first, end).transpose(1, 2); };
  const T y = scaled_dot_product_attention(heads(0, 4), heads(4, 6), heads(6, 8), {.enable_gqa = true});
  const T seed = randn(y.shape());
  Gradients gradients;
  const Profile profile = profile_of([&] { gradients = y.backward(seed); });
  EXPECT_PASSES(0, packed, profile);
}

TEST_P(Traffic, GatheredRowsAreAddedToOneTable) {
  const T table = ones({64, 4}).require_grad();
  const T row = tensor({7});
  T total = embedding(row, table);
  for (int use = 1; use < 20; ++use) total = total + embedding(row, table);
  const T seed = ones({1, 4}) + 1;
  Gradients gradients;
  EXPECT_EQ(cost_of([&] { gradients = total.backward(seed); }).allocations, 1);
  EXPECT_TRUE(holds(gradients[table].slice(0, 6, 8), {0, 0, 0, 0, 40, 40, 40, 40}));
}

TEST_P(Traffic, AFullQueueIsCutAtAProduct) {
  const T weight = randn({64, 64});
  T x = randn({64, 64});
  constexpr int layers = 400;
  const Profile profile = profile_of([&] {
    for (int layer = 0; layer < layers; ++layer) {
      const T y = matmul(x, weight);
      x = sin(y) * cos(y) + tanh(y) * y;
    }
  });
  EXPECT_PASSES(2 * layers, x, profile);
}

TEST(Stages, ReadBackWhatAnEarlierSweepStoredIfThatIsLess) {
  namespace ir = detail::ir;
  const auto last_reads = [](bool needs_operands_again) {
    ir::NestBuilder builder;
    const ir::Expr a = builder.input({bf16});
    const ir::Expr b = builder.input({bf16});
    const ir::Expr stored = builder.convert(a + b, bf16);
    const ir::Expr centred = stored - builder.reduce(ir::Fn::add, stored);
    builder.output(stored, bf16, false);
    builder.output(needs_operands_again ? centred * a * b : centred, f32, false);
    const ir::NestRef nest = builder.finish();
    return std::ranges::count(ir::stages_of(*nest).back().operands, ir::Stage::Binding::Kind::input,
                              &ir::Stage::Binding::kind);
  };
  EXPECT_EQ(last_reads(false), 0);
  EXPECT_EQ(last_reads(true), 2);
}

TEST_P(SplitRows, GiveTheSameFromAStoredValue) {
  for (const DType dtype : {f32, bf16}) {
    const auto compute = [&](const Device& on) {
      const DeviceGuard guard(on);
      const auto quarters = [&](int period) {
        return (remainder(arange(1 << 18), period) / 4).reshape({-1, 2}).to(dtype);
      };
      T a = quarters(5);
      T b = quarters(7);
      sync(on);
      const T stored = std::move(a) + std::move(b);
      return std::pair(stored, stored - amax(stored, 0, true));
    };
    const auto [stored, shifted] = compute(device());
    const auto [want_stored, want_shifted] = compute(Device("cpu-nofusion"));
    EXPECT_TRUE(agrees(stored, want_stored));
    EXPECT_TRUE(agrees(shifted, want_shifted));
  }
}

}  // namespace
}  // namespace kiln::test
