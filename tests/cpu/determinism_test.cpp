#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <vector>

#include "kiln/cpu.hpp"
#include "kiln/ops/functions.hpp"
#include "thread_count.hpp"

// Every case is large enough to be shared out, and its sums round differently in another order.
namespace kiln::detail::cpu {
namespace {

AnyTensor noise(const Shape& shape) {
  std::mt19937 generator(static_cast<unsigned>(shape.numel()));
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(shape.numel());
  for (float& value : values) value = uniform(generator);
  return upload(executor<Cpu>({}), {shape, DType::f32}, DType::f32, std::as_bytes(std::span(values)));
}

std::vector<float> elements(const AnyTensor& tensor) {
  std::vector<float> values(tensor.shape().numel());
  download(tensor, DType::f32, std::as_writable_bytes(std::span(values)));
  return values;
}

bool ignores_the_thread_count(const std::function<AnyTensor()>& compute) {
  const auto on_threads = [&](int threads) {
    const test::ThreadCount scope(threads);
    return elements(compute());
  };
  const std::vector<float> alone = on_threads(1);
  return on_threads(2) == alone && on_threads(5) == alone;
}

TEST(CpuDeterminism, Sums) {
  const AnyTensor x = noise({20011, 33});
  EXPECT_TRUE(ignores_the_thread_count([&] { return sum(x); }));
  EXPECT_TRUE(ignores_the_thread_count([&] { return sum(x, {0}); }));
  EXPECT_TRUE(ignores_the_thread_count([&] { return sum(x, {1}); }));
}

TEST(CpuDeterminism, MatrixProducts) {
  for (const Shape& sizes : {Shape{70, 3001, 90}, Shape{150, 80, 1001}, Shape{301, 1100, 300}}) {
    const AnyTensor a = noise({sizes[0], sizes[1]});
    const AnyTensor b = noise({sizes[1], sizes[2]});
    EXPECT_TRUE(ignores_the_thread_count([&] { return matmul(a, b); })) << sizes;
  }
}

TEST(CpuDeterminism, Convolutions) {
  const ops::WindowAxis axis{.input = 27, .output = 14, .size = 3, .stride = 2, .padding = 1};
  const ops::Conv conv{.window = {.rank = 2, .axes = {axis, axis, {}}}};
  const AnyTensor x = noise({21, 13, 27, 27});
  const AnyTensor weight = noise({35, 13, 3, 3});
  const AnyTensor gradient = noise({21, 35, 14, 14});
  EXPECT_TRUE(ignores_the_thread_count([&] { return run(conv, x, weight); }));
  EXPECT_TRUE(ignores_the_thread_count([&] { return run(ops::ConvDataGrad{conv}, gradient, weight); }));
  EXPECT_TRUE(ignores_the_thread_count([&] { return run(ops::ConvWeightGrad{conv}, gradient, x); }));
}

TEST(CpuSums, StayAccurateOverMillionsOfTerms) {
  constexpr std::int64_t terms = 1 << 23;
  const AnyTensor tenths = expand(full(executor<Cpu>({}), {{1, 2}, DType::f32}, 0.1), {terms, 2});
  EXPECT_NEAR(elements(sum(tenths))[0] / (0.2 * terms), 1, 1e-5);
  EXPECT_NEAR(elements(sum(tenths, {0}))[1] / (0.1 * terms), 1, 1e-5);
}

}  // namespace
}  // namespace kiln::detail::cpu
