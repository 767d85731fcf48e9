// An op's result has its dtype, fused or not.
#include <functional>

#include "ir/nest_builder.hpp"
#include "kiln/fusion/debug.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Rounding,
              (std::vector<std::string>{"cpu", "cpu-nofusion", "general", "toy", "cuda", "vulkan"}));

using T = Tensor<>;
using enum DType;

/// The first whole number that the dtype cannot tell from the next.
double edge_of(DType dtype) { return dtype == f16 ? 2048 : 256; }

TEST_P(Rounding, HappensAfterEachElementwiseOp) {
  for (const DType dtype : {f16, bf16}) {
    const T x = full({19}, edge_of(dtype), {.dtype = dtype});
    EXPECT_TRUE(holds(sum(x + 1 - x), {0})) << dtype;
    EXPECT_TRUE(holds(sum(where(x > 0, edge_of(dtype) + 1, x) - x), {0})) << dtype;
    EXPECT_TRUE(holds(sum(maximum(x, edge_of(dtype) + 1) - x), {0})) << dtype;
  }
  const T x = tensor({400.0, 1e-4}, {.dtype = f16});
  EXPECT_TRUE(holds((x * x / x).to(f32), {inf, 0}));
}

TEST_P(Rounding, HappensBeforeAndAfterAReduction) {
  for (const DType dtype : {f16, bf16}) {
    const T x = tensor({edge_of(dtype), 1.0}, {.dtype = dtype});
    EXPECT_TRUE(holds(sum(x) - amax(x), {0})) << dtype;
    EXPECT_TRUE(holds(mean(x).to(f32), {edge_of(dtype) / 2})) << dtype;
    EXPECT_TRUE(holds(sum((x + 1).to(f32)), {edge_of(dtype) + 2})) << dtype;
  }
  // This row is cut into parts, whose sums are not rounded.
  const T row = ones({1 << 17}, {.dtype = f16});
  EXPECT_TRUE(holds(amax(row / sum(row)), {0}));
  EXPECT_TRUE(holds(amax(row / mean(row)), {1}));
}

TEST_P(Rounding, HappensBetweenAProductAndItsAddend) {
  for (const DType dtype : {f16, bf16}) {
    const T a = tensor({{edge_of(dtype), 1.0}}, {.dtype = dtype});
    const T b = ones({2, 8}, {.dtype = dtype});
    const T addend = full({8}, -edge_of(dtype), {.dtype = dtype});
    EXPECT_TRUE(holds(relu(matmul(a, b) + addend), std::vector<double>(8, 0))) << dtype;
  }
}

TEST_P(Rounding, LinearIsOneOp) {
  const T x = tensor({{{256.0, 256.0}}}, {.dtype = f16}).require_grad();
  const T weight = full({8, 2}, 128, {.dtype = f16}).require_grad();
  const T bias = full({8}, -32768, {.dtype = f16}).require_grad();
  const T y = relu(linear(x, weight, bias));
  // A device without an epilogue of its own adds afterwards.
  const bool has_epilogue = GetParam() != "general" && GetParam() != "toy";
  EXPECT_TRUE(holds(y, std::vector<double>(8, has_epilogue ? 32768 : inf)));
  const Gradients gradients = y.backward(ones_like(y));
  EXPECT_TRUE(holds(gradients[x], {1024, 1024}));
  EXPECT_TRUE(holds(gradients[weight], std::vector<double>(16, 256)));
  EXPECT_TRUE(holds(gradients[bias], std::vector<double>(8, 1)));
}

TEST_P(Rounding, LeavesTheInsideOfABigOpWide) {
  const T x = tensor({{300.0, -300.0}}, {.dtype = f16});
  EXPECT_TRUE(holds(layer_norm(x, {2}), {1, -1}));
  EXPECT_TRUE(holds(rms_norm(x, {2}), {1, -1}));
  EXPECT_TRUE(holds(kiln::std(x, {}, {.correction = 0}), {300}));
}

TEST_P(Rounding, GivesTheUnfusedBitsInRandomFormulas) {
  const auto compute = [](std::uint64_t seed, DType dtype) {
    Rng rng(seed);
    std::vector<T> values{to_tensor(rng.array({33}, -200, 200), dtype), to_tensor(rng.array({33}), dtype)};
    for (int step = 0; step < 12; ++step) {
      const T a = values[rng.axis(static_cast<int>(values.size()))];
      const T b = values.back();
      const double number = rng.real(-3, 3);
      const std::array<std::function<T()>, 8> ops{[&] { return a + b; },
                                                  [&] { return a * b; },
                                                  [&] { return b * number - a; },
                                                  [&] { return where(a > b, number, b); },
                                                  [&] { return b * (a > number); },
                                                  [&] { return floor(abs(b)) + relu(-a); },
                                                  [&] { return clamp(b, -0.3, 77.7) - a; },
                                                  [&] { return (b.to(f32) * 1.01).to(dtype); }};
      values.push_back(ops[rng.axis(ops.size())]());
    }
    return values.back().to(f32);
  };
  for (std::uint64_t seed = 0; seed < (compiles_kernels() ? 6 : 200); ++seed) {
    const DType dtype = seed % 2 == 0 ? f16 : bf16;
    const Array got = Array::of(compute(seed, dtype));
    const DeviceGuard unfused{Device("cpu-nofusion")};
    ASSERT_TRUE(is_near(got, Array::of(compute(seed, dtype)), 0)) << "seed " << seed;
  }
}

TEST_P(Rounding, PassesVerification) {
  fusion::set_verify(true);
  const auto error = error_from([] {
    const T x = full({4, 4}, 300, {.dtype = f16});
    const T overflowed = (x * x).to(f32) / 300;
    const T cancelled = matmul(x, x) - x * 200;
    const T rectified = relu(linear(x, x / 4, x[0] * -200));
    sync(device());
  });
  fusion::set_verify(false);
  EXPECT_EQ(error, std::nullopt);
}

TEST(RoundingInNests, IsSkippedWhereItChangesNothing) {
  namespace ir = detail::ir;
  ir::NestBuilder builder;
  const ir::Expr x = builder.input({bf16});
  const ir::Expr other = builder.input({f16});
  const ir::Expr is_kept = x > other;
  const auto is_skipped = [&](const ir::Expr& value) {
    return builder.convert(value, bf16).id() == value.id();
  };
  EXPECT_TRUE(is_skipped(ir::apply(ir::Fn::relu, {ir::apply(ir::Fn::neg, {x})})));
  EXPECT_TRUE(is_skipped(where(is_kept, x, builder.convert(other, bf16))));
  EXPECT_TRUE(is_skipped(x * builder.convert(is_kept, bf16)));
  EXPECT_TRUE(is_skipped(builder.reduce(ir::Fn::maximum, x)));
  EXPECT_FALSE(is_skipped(where(is_kept, x, other)));
  EXPECT_FALSE(is_skipped(x * x));
  EXPECT_FALSE(is_skipped(builder.reduce(ir::Fn::add, x)));
}

}  // namespace
}  // namespace kiln::test
