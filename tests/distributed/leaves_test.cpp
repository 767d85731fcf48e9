// What holds of distributed leaves in any world, here in that of one process. tests/mpi has the larger ones.
#include "kiln/cpu.hpp"
#include "kiln/distributed.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/general.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(MarkedLeaves, (std::vector<std::string>{"cpu"}));

using distributed::World;
using T = Tensor<>;
using Here = Autodiff<Cpu>;
using There = Autodiff<General>;
using Floats = std::vector<float>;

struct Counting {
  static inline int backward_calls = 0;

  template <class Device, class From>
  static auto forward(const Tensor<From>& value, const Device& to) {
    return to_backend<typename Device::Backend>(value, to);
  }
  template <class Device, class From>
  static auto backward(const Tensor<From>& gradient, const Device& to) {
    ++backward_calls;
    return forward(gradient, to);
  }
};

/// Only a distributed leaf is refused on another backend than its loss.
bool is_marked(const T& leaf) {
  return error_from([&] { static_cast<void>(sum(leaf.to(device_named("general"))).backward()); }).has_value();
}

TEST_P(MarkedLeaves, MustBeOnTheBackendOfTheLoss) {
  Counting::backward_calls = 0;
  const Tensor<Here> leaf = mark(World(), tensor<Here>({2.0, 3.0}), "w").require_grad();
  Tensor<There> far = to_backend<There, Counting>(leaf * 2);
  for (int i = 0; i < 5000; ++i) far = far + 1;
  int rules = 0;
  const Tensor<There> loss = custom_gradient(sum(far), {far}, [&](const Tensor<There>& gradient) {
    ++rules;
    return std::vector{gradient.expand({2})};
  });
  EXPECT_ERROR("the distributed leaf 'w' is on cpu, but the loss on general", loss.backward());
  EXPECT_ERROR("must be on one backend", loss.backward({.skip_reduction = true}));
  EXPECT_ERROR("must be on one backend", loss.backward({.inputs = {far}}));
  EXPECT_EQ(rules, 0);
  EXPECT_EQ(Counting::backward_calls, 0);
}

TEST_P(MarkedLeaves, AnOrdinaryLeafMayVisitAnotherBackend) {
  const Tensor<Here> ordinary = tensor<Here>({2.0, 3.0}).require_grad();
  const Tensor<Here> shared = mark(World(), tensor<Here>({2.0, 3.0}).require_grad(), "w");
  const Gradients gradients = sum(to_backend<Here>(to_backend<There>(ordinary)) + shared).backward();
  EXPECT_EQ(gradients[ordinary].to_vector<float>(), (Floats{1, 1}));
  EXPECT_EQ(gradients[shared].to_vector<float>(), (Floats{1, 1}));
}

TEST_P(MarkedLeaves, MayMoveWithinTheirBackendAndMeetAConstantFromAnother) {
  Counting::backward_calls = 0;
  using Fused = Autodiff<Fusion<Cpu>>;
  const Tensor<Here> shared = mark(World(), tensor<Here>({2.0, 3.0}).require_grad(), "w");
  const Tensor<Fused> constant = to_backend<Fused>(to_backend<Here, Counting>(tensor<There>({4.0, 5.0})));
  const Gradients gradients = sum(to_backend<Fused>(shared) * constant).backward();
  EXPECT_EQ(gradients[shared].to_vector<float>(), (Floats{4, 5}));
  EXPECT_EQ(Counting::backward_calls, 0);
}

TEST_P(MarkedLeaves, KeepTheirMark) {
  const T marked = mark(World(), ones({2}), "w");
  EXPECT_FALSE(marked.requires_grad());
  EXPECT_TRUE(is_marked(marked.require_grad()));
  EXPECT_TRUE(is_marked(marked.require_grad().detach().require_grad()));
  EXPECT_TRUE(is_marked(nn::Parameter<>(marked).value()));
  EXPECT_FALSE(is_marked((marked * 2).require_grad()));

  nn::Linear<> layer(2, 1);
  nn::freeze(layer);
  distribute(World(), layer);
  layer.weight.set(zeros({1, 2}));
  nn::unfreeze(layer);
  EXPECT_TRUE(is_marked(layer.weight.value()));
  optim::Sgd(nn::parameters(layer), {.lr = 1}).step(sum(layer(ones({2}))).backward());
  nn::to(layer, DType::f64);
  nn::to(layer, Device("cpu-nofusion"));
  EXPECT_TRUE(is_marked(layer.weight.value()));
  EXPECT_TRUE(holds(layer.weight.value(), {-1, -1}));
}

TEST_P(MarkedLeaves, ACopyOfAModelHasNone) {
  nn::Linear<> layer(2, 1);
  distribute(World(), layer);
  nn::Linear<> copy = layer;
  EXPECT_FALSE(is_marked(copy.weight.value()));
  copy = layer;
  nn::load_state_dict(copy, nn::state_dict(layer));
  EXPECT_FALSE(is_marked(copy.weight.value()));
  layer = copy;
  EXPECT_TRUE(is_marked(layer.weight.value()));
  nn::quantize(copy);
  EXPECT_ERROR("'weight' cannot be quantized; quantize a copy", nn::quantize(layer));
}

TEST_P(MarkedLeaves, GradientsThatSkippedTheReductionWaitForIt) {
  const World world;
  nn::Linear<> layer(2, 1);
  distribute(world, layer);
  optim::Sgd optimizer(nn::parameters(layer), {.lr = 1});
  Gradients gradients = sum(layer(ones({2}))).backward({.skip_reduction = true});
  EXPECT_ERROR("give them to distributed::reduce_gradients first", optimizer.step(gradients));
  EXPECT_ERROR("cannot add those that were reduced", gradients += sum(layer(ones({2}))).backward());
  reduce_gradients(world, gradients);
  EXPECT_ERROR("they have been reduced", reduce_gradients(world, gradients));
  EXPECT_TRUE(holds(gradients[layer.weight], {1, 1}));
  optimizer.step(gradients);
}

TEST_P(MarkedLeaves, MistakesAreNamed) {
  const World world;
  const T a = mark(world, ones({2}), "a").require_grad();
  EXPECT_ERROR("'b' is not a leaf", mark(world, a * 2, "b"));
  EXPECT_ERROR("only floating tensors", mark(world, arange(2), "b"));
  EXPECT_ERROR("not their max", mark(world, ones({2}), "b", distributed::ReduceOp::max));
  EXPECT_ERROR("two distributed leaves have the id 'a'", sum(a + mark(world, a, "a")).backward());
  const World other;
  EXPECT_ERROR("are of two worlds", sum(a + mark(other, a, "b")).backward());
  EXPECT_ERROR("cannot be recorded", sum(a * a).backward({.create_graph = true}));
  const T orphan = sum(mark(World(), a, "b"));
  EXPECT_ERROR("the world of the distributed leaf 'b' has ended", orphan.backward());
}

TEST_P(MarkedLeaves, AWorldOfOneChangesNothing) {
  const World world;
  EXPECT_EQ(world.size(), 1);
  const T x = tensor({2.0, 3.0}).require_grad();
  const T y = reduce_scatter(world, all_gather(world, broadcast(world, all_reduce(world, x * x))));
  EXPECT_TRUE(holds(y, {4, 9}));
  EXPECT_TRUE(holds(sum(y).backward()[x], {4, 6}));
  EXPECT_EQ(all_gather(world, tensor(1)).shape(), Shape{1});
  EXPECT_TRUE(on_any_rank(world, true));
  EXPECT_FALSE(on_any_rank(world, false));
  EXPECT_ERROR("expected a root from 0 to 0, got 1", broadcast(world, x, 1));
  EXPECT_ERROR("a floating dtype for a mean", all_reduce(world, arange(2), distributed::ReduceOp::mean));
  EXPECT_ERROR("bools have no sum", all_reduce(world, x > 0));
  EXPECT_ERROR("fewer than 2^31 elements", all_reduce(world, ones({}).expand({1 << 16, 1 << 15})));
  EXPECT_ERROR("call it outside", capture([&] { barrier(world); })());
}

}  // namespace
}  // namespace kiln::test
