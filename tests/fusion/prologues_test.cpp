// Products that compute their first factor as their prologue.
#include <random>

#include "fusion/open_products.hpp"
#include "support/general.hpp"

namespace kiln::test {
namespace {

using namespace open_products;

/// The first factor must be row-major.
const std::vector<std::pair<std::string, Compute>>& computations() {
  static const std::vector<std::pair<std::string, Compute>> all{
      {"an activation that nothing else reads",
       [](const Operands& x) {
         return Tensors{linear(gelu(x.a.unsqueeze(0)), x.b.transpose(0, 1), x.per_column)};
       }},
      {"a factor that is kept, with a second result and an epilogue",
       [](const Operands& x) {
         const T wide = x.a.to(DType::f32) * x.per_row + cumsum(x.b.select(1, 0), 0);
         const T factor = relu(wide).to(x.a.dtype());
         const T y = matmul(factor, x.b) + x.wide_matrix;
         return Tensors{wide, factor, y, sum(y * y, 0)};
       }},
      {"dropout in place",
       [](const Operands& x) { return Tensors{matmul(dropout(cumsum(x.a, 1), 0.25), x.b)}; }},
      {"a pointwise convolution", [](const Operands& x) {
         const T image = x.a.reshape({1, -1, 1, x.a.size(1)}).permute({0, 3, 1, 2});
         const T y = relu(image * cumsum(x.b.select(1, 1), 0).reshape({-1, 1, 1}));
         return Tensors{y, conv2d(y, x.b.transpose(0, 1).unsqueeze(2).unsqueeze(3))};
       }}};
  return all;
}

KILN_SUITE_ON(ProloguePlans, std::vector<std::string>{"general"});

TEST_P(ProloguePlans, EachAgreesWithTheUnfusedOpsTogetherAndApart) {
  const Operands operands = Operands::random(37, 24, 16, DType::bf16, 2);
  for (const auto& [name, compute] : computations()) {
    SCOPED_TRACE(name);
    const int before = General::prologues;
    for (const char* const candidate : {"own", "separate"}) {
      const Forced any_size(TunedOp::epilogue, candidate);
      expect_agreement(compute, operands, "cpu-nofusion");
    }
    EXPECT_EQ(General::prologues, before + 1);
  }
}

TEST_P(ProloguePlans, AGroupStaysWhereItIsIfItsResultIsReadFirst) {
  const Forced any_size(TunedOp::epilogue, "own");
  const int before = General::prologues;
  const auto with_residual = [](const Operands& x) {
    const T factor = tanh(x.a) * 2;
    return Tensors{matmul(factor, x.b) + factor};
  };
  const auto with_earlier_reader = [](const Operands& x) {
    const T factor = tanh(x.a) * 2;
    return Tensors{cumsum(factor, 0), matmul(factor, x.b)};
  };
  const Operands operands = Operands::random(9, 8, 8, DType::f16, 0);
  expect_agreement(with_residual, operands, "cpu-nofusion");
  expect_agreement(with_earlier_reader, operands, "cpu-nofusion");
  EXPECT_EQ(General::prologues, before);
}

TEST_P(ProloguePlans, AFaultReachesTheProductOnlyThroughItsOperands) {
  const Operands x = Operands::random(12, 8, 8, DType::f16, 0);
  const T want = (tanh(x.a) * 2).to(Device("cpu-nofusion"));
  const auto spoiled = [](const T& matrix) {
    return cumsum(index_select(matrix, 0, full({matrix.size(0)}, 99, {.dtype = DType::i64})), 0);
  };
  for (const char* const candidate : {"own", "separate"}) {
    const Forced any_size(TunedOp::epilogue, candidate);
    const T of_bad_factor = matmul(tanh(spoiled(x.a)) * 2, x.b);
    EXPECT_ERROR("99", of_bad_factor.to_vector<float>());
    const T bad = spoiled(x.b);
    const T factor = tanh(x.a) * 2;
    const T of_bad_weight = matmul(factor, bad);
    EXPECT_ERROR("99", of_bad_weight.to_vector<float>());
    EXPECT_TRUE(agrees(factor.to(Device("cpu-nofusion")), want));
  }
}

TEST_P(ProloguePlans, AProductThatHasNoMemorySparesItsFactor) {
  const Operands x = Operands::random(1 << 15, 128, 8, DType::f16, 0);
  const T want = (tanh(cumsum(x.a, 1)) * 2).to(Device("cpu-nofusion"));
  for (const char* const candidate : {"own", "separate"}) {
    const Forced any_size(TunedOp::epilogue, candidate);
    set_memory_limit(default_device(), settled_stats().bytes_in_use + (6 << 20));
    const T factor = tanh(cumsum(x.a, 1)) * 2;
    const T product = matmul(factor, x.b);
    EXPECT_THROW(product.to_vector<float>(), OutOfMemory);
    set_memory_limit(default_device(), std::nullopt);
    EXPECT_TRUE(agrees(factor.to(Device("cpu-nofusion")), want)) << candidate;
  }
}

TEST_P(ProloguePlans, AViewInTheGroupOutlivesTheSourceThatTheEpilogueTakes) {
  const Forced any_size(TunedOp::epilogue, "own");
  const int before = General::prologues;
  const auto gated = [](const Operands& x) {
    const T source = cumsum(x.matrix.reshape({3, 4, 8}), 0);
    const T gate = tanh(x.a);
    const T view = source.reshape({12, 8});
    return Tensors{view, matmul(gate * view, x.b).reshape({3, 4, 8}) + source};
  };
  expect_agreement(gated, Operands::random(12, 8, 8, DType::f16, 0), "cpu-nofusion");
  EXPECT_EQ(General::prologues, before + 1);
}

TEST_P(ProloguePlans, ARecordingRepeatsOneWhoseFactorIsNotKept) {
  const Operands x = Operands::random(12, 8, 8, DType::f16, 0);
  const T want = matmul(tanh(x.a) * 2, x.b).to(Device("cpu-nofusion"));
  const Forced any_size(TunedOp::epilogue, "separate");
  int calls = 0;
  auto project = capture([&](const T& a) {
    ++calls;
    return matmul(tanh(a) * 2, x.b);
  });
  for (int call = 0; call < 8; ++call) EXPECT_TRUE(agrees(project(x.a).to(Device("cpu-nofusion")), want));
  EXPECT_LT(calls, 5);
}

TEST_P(ProloguePlans, ABatchNormJoinsTheNextConvolutionInBothDirections) {
  const nn::Conv2d<> expand(8, 136, 1, {.bias = false});
  const nn::BatchNorm2d<> norm(136);
  const nn::Conv2d<> shrink(136, 8, 1, {.bias = false});
  const T x = randn({8, 8, 8, 8}).permute({0, 3, 1, 2}).require_grad();
  const T residual = randn({8, 8, 8, 136}, {.dtype = DType::f16}).permute({0, 3, 1, 2}).require_grad();
  const auto gradient = [&] {
    const Autocast autocast(DType::f16);
    const Gradients gradients = sum(square(cumsum(shrink(relu(norm(expand(x)) + residual)), 1))).backward();
    return gradients[x].to(Device("cpu"));
  };
  const int before = General::prologues;
  T got;
  {
    const Forced any_size(TunedOp::epilogue, "own");
    got = gradient();
  }
  EXPECT_EQ(General::prologues, before + 2);
  const Forced apart(TunedOp::epilogue, "separate");
  EXPECT_TRUE(agrees(got, gradient(), 1e-2));
}

KILN_SUITE_ON(Prologues, std::vector<std::string>{"cuda"});

TEST_P(Prologues, EachKernelAgreesWithTheUnfusedOpsAtRandomSizes) {
  std::mt19937 random(4);
  const auto up_to = [&](int most) { return 2 + static_cast<int>(random() % most); };
  unsigned cases = 0;
  for (const auto& [name, compute] : computations()) {
    for (const int most_rows : {700, 100, 25000}) {
      const Operands operands =
          Operands::random(up_to(most_rows), cases % 3 == 0 ? 8 * up_to(14) : up_to(126), 8 * up_to(70),
                           cases % 2 == 0 ? DType::bf16 : DType::f16, cases % 3 == 0 ? 0 : 2);
      ++cases;
      SCOPED_TRACE(name + " of " + to_string(operands.a.shape()) + " by " + to_string(operands.b.shape()));
      expect_each_kernel_to_agree(compute, operands);
      EXPECT_TRUE(mentions(latest_choice(TunedOp::epilogue).problem, "prologue"));
    }
  }
}

}  // namespace
}  // namespace kiln::test
