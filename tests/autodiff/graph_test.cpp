#include <thread>

#include "autodiff/helpers.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Graphs);

using T = Tensor<>;
using enum DType;

TEST_P(Graphs, SharedSubexpressionsAddUp) {
  const T x = leaf({1, 2});
  const T y = x * x;
  EXPECT_TRUE(holds(sum(y * y + y * x + x).backward()[x], {8, 45}));
}

TEST_P(Graphs, EachNodeRunsOnceHoweverManyPathsReachIt) {
  const T x = leaf({1});
  T y = x;
  for (int i = 0; i < 60; ++i) y = y + y;
  EXPECT_TRUE(holds(y.backward()[x], {0x1p60}));
}

TEST_P(Graphs, ALeafIsItsOwnRoot) {
  const T x = leaf({3});
  EXPECT_TRUE(holds(x.backward()[x], {1}));
  EXPECT_TRUE(holds(x.backward(tensor({5}))[x], {5}));
  EXPECT_EQ(x.backward(tensor({5}))[x].dtype(), f32);
}

TEST_P(Graphs, EachGradientHasItsLeafsDtype) {
  const T narrow = leaf({1, 2}, bf16);
  const T single = leaf({3, 4});
  const T wide = tensor(0.5, {f64}).require_grad();
  const Gradients gradients = sum(cat({narrow * single * wide * tensor({1, 2}), narrow.to(f64)})).backward();
  EXPECT_EQ(gradients[narrow].dtype(), bf16);
  EXPECT_EQ(gradients[single].dtype(), f32);
  EXPECT_EQ(gradients[wide].dtype(), f64);
  EXPECT_TRUE(holds(gradients[narrow], {2.5, 5}));
  EXPECT_TRUE(holds(gradients[single], {0.5, 2}));
  EXPECT_TRUE(holds(gradients[wide], {19}));
}

TEST_P(Graphs, AssignmentIsRecordedAndSpoilsNothingSaved) {
  const T x = leaf({2});
  T y = x * 1;
  const T squared = y * y;
  y *= x;
  y += squared;
  EXPECT_TRUE(holds(y.backward()[x], {8}));
}

TEST_P(Graphs, IntegersComparisonsAndDetachCutTheGraph) {
  const T x = leaf({1.5});
  EXPECT_FALSE(x.to(i32).to(f32).requires_grad());
  EXPECT_FALSE((x > 0).requires_grad());
  EXPECT_TRUE(holds((x * x.detach()).backward()[x], {1.5}));

  const T restarted = (x * 2).detach().require_grad();
  const Gradients gradients = square(restarted).backward();
  EXPECT_EQ(gradients.size(), 1U);
  EXPECT_FALSE(gradients.contains(x));
  EXPECT_FALSE(gradients[restarted].requires_grad());
}

TEST_P(Graphs, NoGradNestsAndHoldsForOneThread) {
  const T x = leaf({1});
  const T recorded = x * 3;
  {
    const NoGrad outer;
    {
      const NoGrad inner;
    }
    EXPECT_FALSE((x * 2).requires_grad());
    EXPECT_TRUE(holds(recorded.backward()[x], {3}));
    std::thread([&] { EXPECT_TRUE((x * 2).requires_grad()); }).join();
  }
  EXPECT_TRUE((x * 2).requires_grad());
}

TEST_P(Graphs, UnderNoGradEvenAnOpThatChangesNothingIsNotTracked) {
  const T x = leaf({1, 2});
  const NoGrad no_grad;
  for (const T& same : {x.to(f32), x.to(device()), x.reshape({2}), x.flatten(), x.squeeze(), x.permute(0),
                        x.transpose(0, 0), x.expand({2}), x.slice(0)}) {
    EXPECT_FALSE(same.requires_grad());
  }
}

TEST_P(Graphs, ASecondBackwardNeedsRetainGraph) {
  const T x = leaf({3});
  const T y = x * x;
  EXPECT_TRUE(holds(y.backward({.retain_graph = true})[x], {6}));
  EXPECT_TRUE(holds(y.backward()[x], {6}));
  EXPECT_ERROR("an earlier backward freed what mul saved", y.backward());
}

TEST_P(Graphs, MisuseIsAnError) {
  const T x = leaf({1, 2});
  const T y = x * 2;
  EXPECT_ERROR("backward: expected a tensor with one element, got shape [2]", y.backward());
  EXPECT_ERROR("backward: expected a gradient of shape [2]", y.backward(ones({1})));
  EXPECT_ERROR("backward: the tensor is not tracked", ones({1}).backward());
  EXPECT_ERROR("require_grad: only floating tensors have gradients, got i64", tensor({1}).require_grad());
  EXPECT_ERROR("undefined", T().backward());

  const Gradients gradients = sum(y).backward();
  EXPECT_ERROR("it is not a leaf", gradients[y]);
  EXPECT_ERROR("it is not tracked", gradients[x.detach()]);
  EXPECT_ERROR("the result does not depend on it", gradients[leaf({1})]);
  EXPECT_TRUE(holds(gradients[x], {2, 2}));
}

TEST_P(Graphs, RulesSaveOnlyWhatTheyNeedAndBackwardFreesIt) {
  constexpr std::int64_t bytes = 4096;
  const T x = to_tensor(Array::filled({32, 32}, 1)).require_grad();
  const T constant = x.detach();
  const std::int64_t before = settled_stats().bytes_in_use;
  const auto tensors_held = [&] { return (settled_stats().bytes_in_use - before) / bytes; };

  // Each of these holds its result, and what its graph saved.
  T y = (x + 1) * 2 - constant;
  EXPECT_EQ(tensors_held(), 1);
  y = matmul(x + 1, constant);
  EXPECT_EQ(tensors_held(), 1) << "a factor is needed only for the other's gradient";
  y = relu(x + 1);
  EXPECT_EQ(tensors_held(), 1) << "relu's gradient reads its result";
  y = matmul(matmul(x, x), x);
  EXPECT_EQ(tensors_held(), 2);
  static_cast<void>(y.backward(constant));
  EXPECT_EQ(tensors_held(), 1);
  {
    const NoGrad no_grad;
    y = matmul(matmul(x, x), x);
  }
  EXPECT_EQ(tensors_held(), 1);
  y = matmul(matmul(x, x), x);
  y = {};
  EXPECT_EQ(settled_stats().bytes_in_use, before) << "a dropped graph frees everything";
}

TEST_P(Graphs, AnF32OperandOfAHalfOpGetsItsGradientSummedInF32) {
  const Tensor<> shift = tensor(1.F).require_grad();
  const Tensor<> shifted = ones({4096}, {.dtype = DType::f16}) + shift;
  EXPECT_TRUE(holds(sum(shifted.to(DType::f32) * 100).backward()[shift], {409600}));
}

}  // namespace
}  // namespace kiln::test
