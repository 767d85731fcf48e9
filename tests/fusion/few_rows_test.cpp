// Products of a few rows, with the ops before and after them.
#include <cmath>
#include <functional>

#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(FewRows, (std::vector<std::string>{"cpu", "cuda", "vulkan", "vulkan-limited"}));
KILN_SUITE_ON(FewRowsOnGpu, (std::vector<std::string>{"cuda", "vulkan"}));

using T = Tensor<>;
using Tensors = std::vector<T>;

/// Runs `compute` here, and without fusion on the CPU with dequantized weights in f64.
void expect_agreement(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& compute,
                      double allowed) {
  Tensors exact;
  for (const T& input : inputs) exact.push_back(dequantize(input.to(Device("cpu-nofusion")).to(DType::f64)));
  const Tensors got = compute(inputs);
  const Tensors want = compute(exact);
  for (std::size_t i = 0; i < want.size(); ++i)
    EXPECT_TRUE(agrees(got[i].to(Device("cpu-nofusion")).to(DType::f64), want[i], allowed)) << "result " << i;
}

T weight(std::int64_t outputs, std::int64_t inputs, DType dtype = DType::f32) {
  return (randn({outputs, inputs}) / std::sqrt(inputs)).to(dtype);
}

T transposed_in_memory(const T& matrix) {
  return cat({matrix.transpose(0, 1).flatten(), matrix[0].slice(0, 0, 0)})
      .reshape({matrix.size(1), -1})
      .transpose(0, 1);
}

Tensors gated(const Tensors& in) {
  const T x = rms_norm(in[0], in[0].size(-1), in[1], {1e-5});
  return {silu(linear(x, in[2])) * linear(x, in[3])};
}

Tensors projected(const Tensors& in) {
  const T x = layer_norm(in[0], in[0].size(-1), in[1], in[1]);
  return {linear(x, in[2]), linear(x, in[3], in[5]), relu(linear(x, in[4]))};
}

Tensors residual(const Tensors& in) { return {in[2] + linear(in[0], in[1], in[3])}; }

TEST_P(FewRows, AgreeForEachStorageAndSize) {
  struct Case {
    std::int64_t rows, depth, columns;
    DType dtype;
  };
  const std::vector<std::function<T(const T&)>> forms{
      [](const T& w) { return w; },
      transposed_in_memory,
      [](const T& w) { return quantize(w, 0); },
      [](const T& w) { return quantize(transposed_in_memory(w), 0); },
      [](const T& w) { return quantize(w, {.bits = 4}); },
      [](const T& w) { return quantize(w + 0.01, {.bits = 4, .group_size = 128, .zero_point = true}); },
      [](const T& w) { return quantize(w, {.bits = 8, .group_size = 64}); },
      [](const T& w) { return quantize(w + 0.01, {.bits = 8, .zero_point = true}); }};
  // Where each kernel must be compiled, every case takes a different third of the forms.
  const std::size_t step = compiles_kernels() ? 3 : 1;
  std::size_t cases = 0;
  for (const auto& [rows, depth, columns, dtype] : {Case{1, 576, 200, DType::f32},
                                                    {3, 4616, 88, DType::bf16},
                                                    {2, 4096, 72, DType::f16},
                                                    {7, 131, 67, DType::f32},
                                                    {8, 160, 64, DType::f32}}) {
    for (std::size_t form = cases++ % step; form < forms.size(); form += step) {
      SCOPED_TRACE(testing::Message() << rows << " rows, form " << form);
      const T x = randn({1, rows, depth}).to(dtype);
      expect_agreement({x, 1 + x[{0, 0}] / 8, forms[form](weight(columns, depth, dtype)),
                        forms[form](weight(columns, depth, dtype))},
                       gated, dtype == DType::f32 ? 1e-4 : 2e-2);
    }
  }
}

TEST_P(FewRows, SiblingsMayDifferInTheirColumnsAndEpilogues) {
  for (const std::int64_t rows : {1, 4}) {
    for (const int bits : {4, 32}) {
      const auto stored = [&](std::int64_t outputs) {
        return bits == 4 ? quantize(weight(outputs, 256), {.bits = 4}) : weight(outputs, 256);
      };
      expect_agreement(
          {randn({rows, 256}) + 3, randn({256}), stored(301), stored(64), stored(9001), randn({64})},
          projected, 1e-4);
    }
  }
}

TEST_P(FewRows, OperandsMayHaveAnyStrides) {
  const T w = weight(96, 260);
  for (const T& x :
       {randn({2, 257}).slice(1, 1), randn({256, 2}).transpose(0, 1), randn({256}).expand({2, 256})}) {
    for (const T& own : {w.slice(1, 4), w.slice(1, 1, 257), w.slice(1, 2, 258)})
      expect_agreement({x, own, randn({96, 2}).transpose(0, 1), randn({192}).slice(0, 0, {}, 2)}, residual,
                       1e-5);
  }
}

TEST_P(FewRows, AnInfiniteWeightSpoilsOnlyItsColumn) {
  const T w = where((arange(80) == 5).unsqueeze(1) * (arange(136) == 0), inf, ones({80, 136}));
  const T want = where(arange(80) == 5, inf, full({1, 80}, 136.0));
  EXPECT_TRUE(agrees(linear(ones({1, 136}), w), want));
  EXPECT_TRUE(agrees(linear(ones({1, 136}), transposed_in_memory(w)), want));
}

TEST_P(FewRows, ANormThatIsKeptIsStillComputed) {
  const auto keeping = [](const Tensors& in) {
    const T x = rms_norm(in[0] + in[0], 128, T(), {1e-5});
    const T y = linear(x, in[1]);
    return Tensors{x, y, y * y, softmax(y, -1)};
  };
  expect_agreement({randn({1, 128}), weight(64, 128)}, keeping, 1e-5);
}

TEST_P(FewRowsOnGpu, ANormWithItsProductsAndTheirEpiloguesIsOneLaunch) {
  for (const int bits : {4, 16}) {
    const auto stored = [&](std::int64_t outputs) {
      const T w = weight(outputs, 256, DType::bf16);
      return bits == 4 ? quantize(w, {.bits = 4}) : w;
    };
    const T x = randn({1, 1, 256}).to(DType::bf16);
    const T gain = x.flatten();
    const Tensors for_gate{x, gain, stored(512), stored(512)};
    const Tensors for_heads{x, gain, stored(512), stored(256), stored(64), gain};
    const Tensors for_sum{x, stored(256), x, gain};
    Tensors results;
    EXPECT_EQ(cost_of([&] { results = gated(for_gate); }).launches, 1);
    EXPECT_EQ(cost_of([&] { results = projected(for_heads); }).launches, 1);
    EXPECT_EQ(cost_of([&] { results = residual(for_sum); }).launches, 1);
  }
}

}  // namespace
}  // namespace kiln::test
