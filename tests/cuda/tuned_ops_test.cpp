// The products and convolutions of cuBLASLt, cuDNN and kernels/, against the CPU in f64.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "fixtures.hpp"
#include "kiln/cpu.hpp"
#include "kiln/ops/functions.hpp"
#include "kiln/runtime/settings.hpp"
#include "runtime/engine.hpp"
#include "support/engines.hpp"
#include "support/tuning.hpp"

namespace kiln::detail::cuda {
namespace {

using Tensors = std::vector<AnyTensor>;
using Computation = std::function<AnyTensor(const Tensors&)>;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

std::vector<double> values_of(const AnyTensor& tensor) {
  std::vector<double> values(tensor.shape().numel());
  download(tensor, DType::f64, std::as_writable_bytes(std::span(values)));
  return values;
}

AnyTensor from_values(Executor& executor, const TensorSpec& spec, const std::vector<double>& values) {
  return upload(executor, spec, DType::f64, std::as_bytes(std::span(values)));
}

double relative_error(const std::vector<double>& actual, const std::vector<double>& expected) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

struct Mode {
  DType dtype;
  bool tf32;
  bool deterministic;
  /// For the half types, little more than rounding the result costs. For f32, far less than TF32 would.
  double tolerance;
};

class CudaTunedOpsOnGpu : public NeedsGpu, public testing::WithParamInterface<Mode> {
 protected:
  CudaTunedOpsOnGpu() {
    set_tf32(GetParam().tf32);
    set_deterministic(GetParam().deterministic);
  }
  ~CudaTunedOpsOnGpu() override {
    set_tf32(false);
    set_deterministic(false);
  }

  AnyTensor random(const Shape& shape) {
    std::vector<double> values(shape.numel());
    for (double& value : values) value = normal_(generator_);
    return from_values(executor<Cuda>(device), {shape, GetParam().dtype}, values);
  }

  /// The tuner's choice, and then each of the library's candidates, since another timing may pick any.
  void expect_all_match_cpu(const std::string& name, const std::vector<Shape>& shapes, TunedOp kind,
                            const ops::Op& op) {
    const Computation compute = [&](const Tensors& t) { return run(op, t[0], t[1]); };
    expect_matches_cpu(name, shapes, compute);
    std::vector<TuningChoice> choices = tuning_choices();
    std::erase_if(choices, [](const TuningChoice& choice) { return !choice.device.starts_with("cuda"); });
    for (const TuningChoice::Candidate& candidate : choices.back().candidates) {
      if (!candidate.name.starts_with("cudnn") || candidate.seconds == 0) continue;
      expect_matches_cpu(name + " by " + candidate.name, shapes, [&](const Tensors& t) {
        const test::Forced forced(kind, &t[0].executor() == &executor<Cuda>(device) ? candidate.name : "");
        return compute(t);
      });
    }
  }

  void expect_matches_cpu(const std::string& name, const std::vector<Shape>& shapes,
                          const Computation& compute) {
    Tensors inputs;
    Tensors references;
    for (const Shape& shape : shapes) {
      const std::vector<double> values = values_of(inputs.emplace_back(random(shape)));
      references.push_back(from_values(executor<Cpu>({}), {shape, DType::f64}, values));
    }
    const AnyTensor expected = compute(references);
    // The first run tunes, so that many algorithms write its result. The second has only the chosen one, and
    // takes memory that has just held NaN.
    const std::vector<double> first = values_of(compute(inputs));
    values_of(full(executor<Cuda>(device), {expected.shape(), GetParam().dtype}, not_a_number));
    const std::vector<double> second = values_of(compute(inputs));
    EXPECT_LT(relative_error(first, values_of(expected)), GetParam().tolerance) << name;
    EXPECT_LT(relative_error(second, values_of(expected)), GetParam().tolerance) << name;
    EXPECT_TRUE(!GetParam().deterministic || first == second) << name;
  }

 private:
  std::mt19937 generator_{1};
  std::normal_distribution<double> normal_;
};

AnyTensor transposed(const AnyTensor& x) { return transpose(x, -1, -2); }
AnyTensor from_second(const AnyTensor& x, int axis) { return slice(x, axis, 1, {}, 1); }
AnyTensor every_other(const AnyTensor& x, int axis) { return slice(x, axis, 0, {}, 2); }

TEST_P(CudaTunedOpsOnGpu, ProductsOfEveryLayout) {
  const auto plain = [](const Tensors& t) { return matmul(t[0], t[1]); };
  expect_matches_cpu("aligned", {{64, 128}, {128, 96}}, plain);
  expect_matches_cpu("odd", {{33, 17}, {17, 9}}, plain);
  expect_matches_cpu("long inner axis", {{16, 20000}, {20000, 16}}, plain);
  expect_matches_cpu("row", {{1, 40}, {40, 24}}, plain);
  expect_matches_cpu("column", {{24, 40}, {40, 1}}, plain);
  expect_matches_cpu("outer", {{24, 1}, {1, 40}}, plain);
  expect_matches_cpu("batch", {{2, 3, 8, 16}, {2, 3, 16, 24}}, plain);
  expect_matches_cpu("long batch", {{70000, 2, 3}, {70000, 3, 2}}, plain);
  expect_matches_cpu("one b", {{5, 8, 16}, {1, 16, 24}}, plain);
  expect_matches_cpu("one a", {{1, 8, 16}, {5, 16, 24}}, plain);
  expect_matches_cpu("crossed batches", {{2, 1, 8, 16}, {1, 3, 16, 24}}, plain);
  expect_matches_cpu("a transposed", {{3, 40, 24}, {1, 40, 16}},
                     [](const Tensors& t) { return matmul(transposed(t[0]), t[1]); });
  expect_matches_cpu("both transposed", {{40, 24}, {16, 40}},
                     [](const Tensors& t) { return matmul(transposed(t[0]), transposed(t[1])); });
  expect_matches_cpu("misaligned", {{64, 72}, {71, 64}},
                     [](const Tensors& t) { return matmul(from_second(t[0], 1), t[1]); });
  expect_matches_cpu("odd batch stride", {{3, 257}, {3, 16, 16}}, [](const Tensors& t) {
    return matmul(reshape(slice(t[0], 1, 0, 256, 1), {3, 16, 16}), t[1]);
  });
  expect_matches_cpu("stepped", {{16, 64}, {64, 24}},
                     [](const Tensors& t) { return matmul(every_other(t[0], 1), every_other(t[1], 0)); });
  expect_matches_cpu("repeated rows", {{1, 32}, {32, 24}},
                     [](const Tensors& t) { return matmul(expand(t[0], {16, 32}), t[1]); });
}

TEST_P(CudaTunedOpsOnGpu, ProductsWithEveryAddend) {
  const auto affine = [](const Tensors& t) { return run(ops::Matmul{}, t[0], t[1], t[2]); };
  for (const Shape& addend : {Shape(24), Shape(16, 24), Shape(16, 1), Shape(1)}) {
    expect_matches_cpu(to_string(addend), {{16, 32}, {32, 24}, addend}, affine);
  }
  for (const Shape& addend : {Shape(24), Shape(16, 24), Shape(3, 16, 24), Shape(3, 1, 24)}) {
    expect_matches_cpu("batch and " + to_string(addend), {{3, 16, 32}, {3, 32, 24}, addend}, affine);
  }
  expect_matches_cpu("misaligned bias", {{64, 64}, {64, 64}, {65}},
                     [&](const Tensors& t) { return affine({t[0], t[1], from_second(t[2], 0)}); });
  expect_matches_cpu("addend with gaps", {{64, 64}, {64, 64}, {64, 65}},
                     [&](const Tensors& t) { return affine({t[0], t[1], from_second(t[2], 1)}); });
}

TEST_P(CudaTunedOpsOnGpu, ProductsWithRelu) {
  const ops::Matmul op{ops::Matmul::Activation::relu};
  expect_matches_cpu("alone", {{64, 32}, {32, 24}}, [&](const Tensors& t) { return run(op, t[0], t[1]); });
  for (const Shape& addend : {Shape(24), Shape(64, 24)}) {
    expect_matches_cpu(to_string(addend), {{3, 64, 32}, {3, 32, 24}, addend},
                       [&](const Tensors& t) { return run(op, t[0], t[1], t[2]); });
  }
}

// Whether the library's relu keeps NaN depends on the kernel, and so on the sizes.
TEST_P(CudaTunedOpsOnGpu, ReluKeepsNaN) {
  const ops::Matmul op{ops::Matmul::Activation::relu};
  const auto is_nan = [](double value) { return std::isnan(value); };
  for (const auto& [m, k, n] :
       {std::array{64, 64, 64}, {128, 128, 10}, {33, 17, 9}, {1, 64, 64}, {32, 4096, 32}}) {
    const AnyTensor bias = full(executor<Cuda>(device), {{n}, GetParam().dtype}, not_a_number);
    const std::vector<double> values = values_of(run(op, random({m, k}), transposed(random({n, k})), bias));
    EXPECT_TRUE(std::ranges::all_of(values, is_nan)) << Shape(m, k, n);
  }
}

TEST_P(CudaTunedOpsOnGpu, LibraryCallsAreRecorded) {
  runtime::Engine& engine = test::engine_of<Cuda>(device);
  const AnyTensor x = random({4, 8, 8, 8});
  const AnyTensor filters = random({8, 8, 3, 3});
  const AnyTensor weight = random({16, 8 * 6 * 6});
  const AnyTensor bias = random({16});
  AnyTensor result;
  const auto work = [&] { result = linear(flatten(conv(2, x, filters, {}, {}), 1, -1), weight, bias); };
  work();
  const std::vector<double> expected = values_of(result);

  // Nothing is allocated before the launch, so the memory of the recorded temporaries is still free then.
  const auto graph = engine.driver().record(work);
  const auto& array = static_cast<const runtime::Array&>(*result.handle());
  engine.driver().upload(std::vector<std::byte>(array.spec().bytes()), array.data());
  graph->launch();
  EXPECT_LT(relative_error(values_of(result), expected), GetParam().tolerance);
}

struct ConvCase {
  std::string name;
  std::int64_t in_channels;
  std::int64_t out_channels;
  std::int64_t groups;
  std::vector<ops::WindowAxis> axes;
};

/// Each axis is {input, output, size, stride, padding, dilation}.
std::vector<ConvCase> conv_cases() {
  return {
      {"one channel", 1, 32, 1, {{12, 12, 3, 1, 1, 1}, {10, 10, 3, 1, 1, 1}}},
      {"three channels", 3, 20, 1, {{11, 6, 3, 2, 1, 1}, {9, 7, 3, 1, 1, 2}}},
      {"thin along one axis", 2, 256, 1, {{300, 99, 5, 3, 0, 1}}},
      {"thin along three axes", 1, 4, 1, {{5, 5, 3, 1, 1, 1}, {6, 3, 2, 2, 0, 1}, {7, 7, 2, 1, 0, 1}}},
      {"a stem", 3, 16, 1, {{20, 10, 7, 2, 3, 1}, {17, 9, 7, 2, 3, 1}}},
      {"patches with an unread tail", 4, 8, 1, {{9, 2, 4, 4, 0, 1}, {14, 3, 4, 4, 0, 1}}},
      {"a stem along three axes", 1, 8, 1, {{4, 4, 3, 1, 1, 1}, {6, 3, 3, 2, 1, 1}, {9, 3, 5, 3, 1, 1}}},
      {"strided", 32, 64, 1, {{12, 6, 3, 2, 1, 1}, {12, 6, 3, 2, 1, 1}}},
      {"unread tail", 16, 16, 1, {{9, 2, 2, 4, 0, 1}, {8, 3, 3, 2, 0, 1}}},
      {"more padding after", 16, 8, 1, {{8, 8, 4, 1, 1, 1}, {8, 4, 3, 2, 0, 1}}},
      {"more padding before", 16, 8, 1, {{8, 8, 3, 1, 2, 1}, {9, 4, 3, 2, 1, 1}}},
      {"groups with more padding after", 24, 3, 3, {{8, 2, 5, 3, 0, 1}, {4, 2, 2, 3, 0, 1}}},
      {"strided with all padding before", 8, 16, 1, {{4, 3, 3, 2, 3, 1}}},
      {"dilated with uneven padding", 3, 3, 3, {{9, 4, 2, 3, 1, 2}, {11, 10, 3, 1, 3, 3}}},
      {"padding wider than the window", 8, 8, 1, {{4, 9, 2, 1, 3, 1}, {4, 10, 1, 1, 3, 1}}},
      {"pointwise", 24, 40, 1, {{5, 5, 1, 1, 0, 1}, {5, 3, 1, 2, 0, 1}}},
      {"one pixel", 8, 8, 1, {{1, 1, 1, 1, 0, 1}, {1, 1, 1, 1, 0, 1}}},
      {"odd channels", 5, 7, 1, {{9, 9, 3, 1, 2, 2}, {9, 3, 3, 3, 0, 1}}},
      {"groups", 16, 24, 2, {{8, 8, 3, 1, 1, 1}, {8, 8, 3, 1, 1, 1}}},
      {"depthwise", 16, 16, 16, {{9, 5, 3, 2, 1, 1}, {9, 5, 3, 2, 1, 1}}},
      {"causal", 16, 16, 1, {{40, 40, 3, 1, 4, 2}}},
      {"three axes", 8, 16, 1, {{5, 3, 3, 2, 1, 1}, {6, 6, 3, 1, 1, 1}, {4, 3, 2, 1, 0, 1}}},
  };
}

TEST_P(CudaTunedOpsOnGpu, ConvolutionsAndTheirGradients) {
  for (const ConvCase& each : conv_cases()) {
    ops::Conv conv{.window = {}, .groups = each.groups};
    Shape x(3, each.in_channels);
    Shape weight(each.out_channels, each.in_channels / each.groups);
    Shape y(3, each.out_channels);
    for (const ops::WindowAxis& axis : each.axes) {
      conv.window.axes[conv.window.rank++] = axis;
      x.push_back(axis.input);
      weight.push_back(axis.size);
      y.push_back(axis.output);
    }
    expect_all_match_cpu(each.name, {x, weight}, TunedOp::conv, conv);
    expect_all_match_cpu(each.name + ", data gradient", {y, weight}, TunedOp::conv_data_grad,
                         ops::ConvDataGrad{conv});
    expect_all_match_cpu(each.name + ", weight gradient", {y, x}, TunedOp::conv_weight_grad,
                         ops::ConvWeightGrad{conv});
  }
}

TEST_P(CudaTunedOpsOnGpu, AConvolutionOfAMisalignedInput) {
  expect_matches_cpu("misaligned", {{1 + 2 * 6 * 6 * 16}, {16, 16, 3, 3}}, [](const Tensors& t) {
    return conv(2, permute(reshape(from_second(t[0], 0), {2, 6, 6, 16}), {0, 3, 1, 2}), t[1], {}, {});
  });
}

std::string name_of(const testing::TestParamInfo<Mode>& mode) {
  return (mode.param.tf32 ? "tf32" : to_string(mode.param.dtype)) +
         (mode.param.deterministic ? "_deterministic" : "");
}

INSTANTIATE_TEST_SUITE_P(
    , CudaTunedOpsOnGpu,
    testing::Values(Mode{DType::f64, false, false, 1e-13}, Mode{DType::f32, false, false, 2e-5},
                    Mode{DType::f32, false, true, 2e-5}, Mode{DType::f32, true, false, 2e-3},
                    Mode{DType::f16, false, false, 5e-4}, Mode{DType::bf16, false, false, 4e-3},
                    Mode{DType::bf16, false, true, 4e-3}),
    name_of);

}  // namespace
}  // namespace kiln::detail::cuda
