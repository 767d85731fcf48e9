// Products that run the fused ops after them as their epilogue.
#include <random>
#include <sstream>

#include "fusion/open_products.hpp"
#include "support/cost.hpp"
#include "support/general.hpp"

namespace kiln::test {
namespace {

using namespace open_products;

const std::vector<std::pair<std::string, Compute>>& computations() {
  static const std::vector<std::pair<std::string, Compute>> all{
      {"a gate with both values",
       [](const Operands& x) {
         const T y = x.biased();
         return Tensors{y, gelu(y, Approximate::tanh) * x.matrix};
       }},
      {"a gradient and its column sums",
       [](const Operands& x) {
         const T y = where(x.matrix > 0, x.product(), 0);
         return Tensors{y, sum(y.to(DType::f32) * x.per_row, 0), amax(y, 0)};
       }},
      {"row statistics",
       [](const Operands& x) {
         const T y = x.biased() + x.wide_matrix;
         return Tensors{sum(y * y, 1), amin(y, 1)};
       }},
      {"dropout, a residual and a norm",
       [](const Operands& x) {
         const T y = x.wide_matrix + dropout(x.biased().unsqueeze(0), 0.25);
         return Tensors{y, layer_norm(y, y.size(-1))};
       }},
      {"two sweeps over the columns",
       [](const Operands& x) {
         const T y = x.product().to(DType::f32) * x.per_column;
         return Tensors{y - mean(y, 0, /*keepdim=*/true)};
       }},
      {"a pointwise convolution", [](const Operands& x) {
         const T image = x.a.flatten().reshape({1, -1, 1, x.a.size(1)}).permute({0, 3, 1, 2});
         const T y = conv2d(image, x.b.transpose(0, 1).unsqueeze(2).unsqueeze(3));
         return Tensors{relu(y * x.per_column.reshape({-1, 1, 1})) > 0.5, amax(y, {0, 2, 3})};
       }}};
  return all;
}

KILN_SUITE_ON(EpiloguePlans, std::vector<std::string>{"general"});

std::string plans_of(const std::function<Tensors()>& compute) {
  std::ostringstream log;
  fusion::set_log(&log);
  const Tensors results = compute();
  sync(default_device());
  fusion::set_log(nullptr);
  return log.str();
}

/// The ops of the group that became an epilogue.
std::string epilogue_of(const std::function<Tensors()>& compute) {
  const std::string text = plans_of(compute);
  const std::size_t product = text.find("with the epilogue");
  if (product == std::string::npos) return "";
  const std::size_t first = text.find(": ", product) + 2;
  return text.substr(first, text.find('\n', first) - first);
}

TEST_P(EpiloguePlans, EachAgreesWithTheUnfusedOps) {
  const Operands operands = Operands::random(37, 24, 16, DType::bf16, 2);
  for (const auto& [name, compute] : computations()) {
    SCOPED_TRACE(name);
    const int before = General::epilogues;
    expect_agreement(compute, operands, "cpu-nofusion");
    EXPECT_EQ(General::epilogues, before + 1);
  }
}

TEST_P(EpiloguePlans, VerifyingRunsTheEpilogueToo) {
  const Operands operands = Operands::random(9, 6, 4, DType::f16, 1);
  const int before = General::epilogues;
  fusion::set_verify(true);
  expect_agreement(computations()[0].second, operands, "cpu-nofusion");
  fusion::set_verify(false);
  EXPECT_EQ(General::epilogues, before + 1);
}

TEST_P(EpiloguePlans, ANormsAndAnActivationsGradientsJoinTheProductsBeforeThem) {
  const auto epilogues_in_backward = [](const T& x, const auto& forward) {
    const Autocast autocast(DType::bf16);
    const T loss = sum(square(forward(x.require_grad())));
    sync(default_device());
    const int before = General::epilogues;
    const Gradients gradients = loss.backward();
    sync(default_device());
    return General::epilogues - before;
  };
  const nn::LayerNorm<> norm(8);
  const nn::Linear<> up(8, 16);
  const nn::Linear<> down(16, 8);
  EXPECT_EQ(epilogues_in_backward(randn({2, 6, 8}), [&](const T& x) { return down(gelu(up(norm(x)))); }), 2);
  const nn::Conv2d<> expand(8, 16, 1, {.bias = false});
  const nn::BatchNorm2d<> batch_norm(16);
  const nn::Conv2d<> shrink(16, 8, 1, {.bias = false});
  const auto block = [&](const T& x) {
    const T y = relu(batch_norm(expand(x)));
    return shrink(y) * sum(y, 1, /*keepdim=*/true);
  };
  EXPECT_GE(epilogues_in_backward(randn({2, 3, 5, 8}).permute({0, 3, 1, 2}), block), 1);
}

TEST_P(EpiloguePlans, AGroupMovesUpToItsProduct) {
  const Operands x = Operands::random(12, 8, 4, DType::f16, 0);
  EXPECT_EQ(epilogue_of([&] {
              const T y = x.product().reshape({3, 4, 8});
              const T normed = softmax(y, -1);
              const T factor = cumsum(x.per_column, 0);
              return Tensors{normed, amax(y * factor, {0, 1})};
            }),
            "mul amax");
  EXPECT_EQ(epilogue_of([&] { return Tensors{tanh(x.product())}; }), "tanh");
  // Its other operand comes from the product, and so cannot be there first.
  EXPECT_EQ(epilogue_of([&] {
              const T y = x.product();
              return Tensors{exp(y * cumsum(y, 0))};
            }),
            "");
}

TEST_P(EpiloguePlans, AFailedOperandSparesWhatDoesNotNeedIt) {
  const Operands x = Operands::random(12, 8, 4, DType::f16, 0);
  const T want = x.product().to(Device("cpu-nofusion"));
  const T bad = index_select(x.matrix, 0, full({12}, 99, {.dtype = DType::i64}));
  const T product = x.product();
  const T spoiled = exp(product * cumsum(bad, 0));
  EXPECT_ERROR("99", spoiled.to_vector<float>());
  EXPECT_TRUE(agrees(product.to(Device("cpu-nofusion")), want));
}

TEST_P(EpiloguePlans, ALayersWeightsAreCastInOneLaunch) {
  const nn::Linear<> first(8, 8);
  const nn::Linear<> second(8, 8);
  const T x = randn({6, 8}).to(DType::bf16);
  const auto launches_in = [&](DType dtype) {
    nn::Linear<> a = first;
    nn::Linear<> b = second;
    nn::to(a, dtype);
    nn::to(b, dtype);
    const Autocast autocast(DType::bf16);
    T y = b(a(x));
    return cost_of([&] { y = b(a(x)); }).launches;
  };
  EXPECT_EQ(launches_in(DType::f32), launches_in(DType::bf16) + 1);
}

TEST_P(EpiloguePlans, ABatchNormsStatisticsJoinTheConvolutionBeforeThem) {
  const auto normalized = [](const Operands& x) {
    const T images = (x.a + 3).reshape({64, 8, 8, -1}).permute({0, 3, 1, 2});
    const nn::BatchNorm2d<> norm(x.b.size(1));
    // The means lie far from zero, which sums of plain squares would not survive.
    const T y = conv2d(images, (x.b + 20).transpose(0, 1).unsqueeze(2).unsqueeze(3));
    return Tensors{norm(y), norm.running_var->value()};
  };
  const Operands operands = Operands::random(4096, 256, 8, DType::f16, 2);
  const Forced any_size(TunedOp::epilogue, "own");
  EXPECT_TRUE(
      mentions(plans_of([&] { return normalized(operands); }), "f16 [64, 256, 8, 8], with the epilogue"));
  expect_agreement(normalized, operands, "cpu-nofusion");
}

TEST_P(EpiloguePlans, AMappedNormAfterAConvolutionSlicesItsOwnSamples) {
  const auto normalized = [](const Operands& x) {
    const T images = x.a.reshape({1, 64, 64, -1}).permute({0, 3, 1, 2});
    const T y = conv2d(images, x.b.transpose(0, 1).unsqueeze(2).unsqueeze(3));
    return Tensors{vmap([](const T& image) { return layer_norm(image, image.shape()); })(y)};
  };
  const Forced any_size(TunedOp::epilogue, "own");
  expect_agreement(normalized, Operands::random(4096, 256, 8, DType::f16, 2), "cpu-nofusion");
}

KILN_SUITE_ON(EpilogueKernels, (std::vector<std::string>{"cuda", "vulkan"}));

TEST_P(EpilogueKernels, EachAgreesWithTheUnfusedOpsAtRandomSizes) {
  std::mt19937 random(3);
  const auto up_to = [&](int most, int multiple) {
    return (2 + static_cast<int>(random() % (most / multiple))) * multiple;
  };
  const bool is_software = device().info().hardware.starts_with("llvmpipe");
  unsigned cases = 0;
  for (const auto& [name, compute] : computations()) {
    for (const int multiple : {8, 2, 1}) {
      // A software device takes seconds over each kernel, so there the computations take turns with the
      // multiples.
      if (is_software && cases % 3 != cases / 3 % 3) {
        ++cases;
        continue;
      }
      // The factors' contiguous axes must be aligned, so only a product of aligned sizes has transposed ones.
      const unsigned transposes = multiple == 8 ? cases / 3 % 4 : 2;
      const std::int64_t rows = up_to(multiple == 8 && GetParam() == "cuda" ? 40000 : 700, multiple);
      const Operands operands =
          Operands::random(rows, up_to(cases % 4 == 1 ? 50 : 800, multiple), up_to(400, 8),
                           cases % 2 == 0 ? DType::bf16 : DType::f16, transposes);
      ++cases;
      SCOPED_TRACE(name + " of " + to_string(operands.a.shape()) + " by " + to_string(operands.b.shape()));
      expect_each_kernel_to_agree(compute, operands);
    }
  }
}

KILN_SUITE_ON(Epilogues, std::vector<std::string>{"cuda"});

TEST_P(Epilogues, WhatNoKernelTakesRunsSeparately) {
  const Operands unaligned = Operands::random(2100, 2100, 67, DType::bf16, 2);
  expect_agreement(computations()[0].second, unaligned, "cuda-nofusion");
  const Operands x = Operands::random(4096, 1024, 64, DType::bf16, 2);
  const auto per_sample = [](const Operands& own) {
    return Tensors{tanh(own.product().reshape({8, -1, 1024}) * own.matrix.slice(0, 0, 8).unsqueeze(1))};
  };
  expect_agreement(per_sample, x, "cuda-nofusion");
  EXPECT_EQ(latest_choice(TunedOp::epilogue).candidates.size(), 1);
}

TEST_P(Epilogues, TrialsOverwriteNoInputAndAGraphRepeatsTheWinner) {
  const Operands x = Operands::random(8192, 512, 128, DType::bf16, 2);
  const T want = tanh(x.product().to(Device("cpu"))) + cumsum(x.wide_matrix.to(Device("cpu")), 1);
  auto add = capture([&](const T& residual) {
    T dying = cumsum(residual, 1);
    return tanh(x.product()) + std::move(dying);
  });
  for (int call = 0; call < 4; ++call) EXPECT_TRUE(agrees(add(x.wide_matrix).to(Device("cpu")), want, 1e-3));
  EXPECT_GT(latest_choice(TunedOp::epilogue).candidates.size(), 1);
}

}  // namespace
}  // namespace kiln::test
