#include "mpi/in_world.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

using Reduction = InWorld;
using distributed::ReduceOp;
using distributed::World;
using T = Tensor<>;

T leaf(const World& world, const std::string& id, const Shape& shape = {2}, ReduceOp op = ReduceOp::mean) {
  return mark(world, ones(shape), id, op).require_grad();
}

TEST_F(Reduction, AveragesOrSumsMarkedLeavesOnly) {
  const T averaged = leaf(world, "a");
  const T summed = leaf(world, "s", {}, ReduceOp::sum);
  const T half = mark(world, ones({1}, {.dtype = DType::f16}), "h").require_grad();
  const T own = ones({1}).require_grad();
  const Gradients gradients = (sum(averaged * averaged + summed + own + half) * (rank + 1)).backward();
  EXPECT_TRUE(holds_about(gradients[averaged], {2 * total / size, 2 * total / size}));
  EXPECT_TRUE(holds(gradients[summed], {2 * total}));
  EXPECT_TRUE(agrees(gradients[half], full_like(half, 2 * total / size)));
  EXPECT_TRUE(holds(gradients[own], {2 * (rank + 1)}));
  EXPECT_TRUE(holds(summed.backward()[summed], {size})) << "the loss is the leaf";
}

TEST_F(Reduction, ALeafStaysDistributedBesideADetachedCopy) {
  const World own = distributed::init({});
  const T weight = leaf(own, "w");
  const T other = leaf(own, "other");
  const T probe = weight.detach().require_grad();

  Gradients accumulated = sum(weight * (rank + 1)).backward({.skip_reduction = true});
  reduce_gradients(own, accumulated);
  EXPECT_TRUE(agrees(accumulated[weight], full({2}, total / size), 1e-6));
  const Gradients of_one_rank = sum(is_last ? other + weight * size : other).backward();
  EXPECT_TRUE(holds_about(of_one_rank[weight], {1, 1}));
}

TEST_F(Reduction, RanksMayUseOtherLeavesInOtherOrders) {
  const World small = distributed::init({.bucket_bytes = 1});
  std::vector<T> leaves(5);
  for (int i = 0; i < 5; ++i) {
    const int id = is_last ? 4 - i : i;
    leaves[id] = leaf(small, std::to_string(id), {id + 1});
  }
  // The last rank alone uses leaf 3, the others alone leaf 0, and none leaf 4.
  T loss = zeros({});
  for (const int id : is_last ? std::vector{3, 2, 1} : std::vector{0, 1, 2})
    loss = all_reduce(small, loss + sum(leaves[id]), ReduceOp::mean);
  const Gradients gradients = (loss * size).backward();
  for (const auto& [id, want] : std::map<int, double>{{0, size - 1}, {1, size}, {2, size}, {3, 1}})
    EXPECT_TRUE(agrees(gradients[leaves[id]], full({id + 1}, want), 1e-6)) << id;
  EXPECT_FALSE(gradients.contains(leaves[4]));
}

TEST_F(Reduction, ABucketStartsOnceItsLastContributionIsIn) {
  const World small = distributed::init({.bucket_bytes = 1});
  const T early = leaf(small, "early");
  const T late = leaf(small, "late");
  const T both = leaf(small, "both");
  const T hidden = early * both;
  std::int64_t started = 0;
  const T watched = custom_gradient(hidden, {hidden}, [&](const T& gradient) {
    started = small.traffic().collectives;
    return std::vector{gradient};
  });
  const Gradients gradients = sum(watched * late * both * (rank + 1)).backward();
  EXPECT_EQ(started, 1);
  EXPECT_EQ(small.traffic().collectives, 3);
  EXPECT_EQ(small.traffic().bytes, 3 * 2 * 4);
  EXPECT_TRUE(holds_about(gradients[both], {2 * total / size, 2 * total / size}));
}

TEST_F(Reduction, CanWaitForTheEndOfAnAccumulation) {
  const T a = leaf(world, "a", {1}, ReduceOp::sum);
  const T b = leaf(world, "b", {1}, ReduceOp::sum);
  Gradients gradients;
  for (int pass = 0; pass <= world.rank(); ++pass)
    gradients += (pass == 1 ? a + b : a).backward({.skip_reduction = true});
  EXPECT_TRUE(holds(gradients[a], {rank + 1}));
  EXPECT_EQ(world.traffic().collectives, 0);
  reduce_gradients(world, gradients);
  EXPECT_TRUE(holds(gradients[a], {total}));
  EXPECT_TRUE(holds(gradients[b], {size - 1}));
  EXPECT_EQ(world.traffic().collectives, 1);
}

TEST_F(Reduction, AnOverflowOnOneRankSkipsTheStepOnAll) {
  for (const bool accumulates : {false, true}) {
    const nn::Parameter<> weight(mark(world, ones({1}), "w"));
    optim::Sgd optimizer(std::vector{weight.cell()}, {.lr = 1});
    optim::GradScaler scaler;
    Gradients gradients =
        scaler.backward(weight.value() * (is_last ? inf : 1), {.skip_reduction = accumulates});
    if (accumulates) reduce_gradients(world, gradients);
    optimizer.step(gradients);
    EXPECT_TRUE(holds(weight.value(), {1}));
  }
}

TEST_F(Reduction, HappensOnceAroundANestedPassAndNotForOtherInputs) {
  const T w = leaf(world, "w", {1}, ReduceOp::sum);
  const T y = custom_gradient(w * 3, {w},
                              [&](const T& gradient) { return std::vector{(w * 3).backward(gradient)[w]}; });
  EXPECT_TRUE(holds(y.backward()[w], {3 * size}));

  // A penalty on the input's gradient, which is w^2 on each rank.
  const T x = ones({1}).require_grad();
  const T slope = (w * w * x).backward({.create_graph = true, .inputs = {x}})[x];
  EXPECT_EQ(world.traffic().collectives, 1);
  EXPECT_TRUE(holds(slope.backward()[w], {2 * size}));
}

TEST_F(Reduction, DistributingGivesAllRanksTheFirstOnesModel) {
  struct Net {
    nn::Linear<> linear{2, 2};
    nn::BatchNorm1d<> norm{2};
    KILN_MODULE(linear, norm);
  };
  manual_seed(0);
  Net first;
  static_cast<void>(first.norm(first.linear(randn({4, 2}))));
  manual_seed(world.rank());
  Net model;
  optim::Sgd optimizer(nn::parameters(model), {.lr = 1});
  auto step = capture([&](const T& x) { optimizer.step(sum(model.linear(x)).backward()); });
  static_cast<void>(model.norm(model.linear(randn({4, 2}))));
  distribute(world, model);
  for (const auto& [name, value] : nn::state_dict(model))
    EXPECT_TRUE(agrees(value, nn::state_dict(first).at(name)));

  for (int call = 0; call < 3; ++call) step(full({2}, rank + 1));
  EXPECT_TRUE(agrees(model.linear.weight.value(), first.linear.weight.value() - 3 * total / size, 1e-6));
}

TEST_F(Reduction, ARecordingFromBeforeTheMarksIsNotReplayed) {
  nn::Linear<> layer(1, 1);
  auto slope = capture([&](const T& x) { return layer(x).backward()[layer.weight]; });
  EXPECT_TRUE(holds(slope(full({1}, rank + 1)), {rank + 1}));
  distribute(world, layer, ReduceOp::sum);
  EXPECT_TRUE(holds(slope(full({1}, rank + 1)), {total}));
}

TEST_F(Reduction, RanksThatDisagreeOnTheirLeavesAreAllTold) {
  const std::string last = "rank " + std::to_string(world.size() - 1);
  nn::Linear<> wider(2, is_last ? 4 : 3);
  EXPECT_ERROR("rank 0 has the parameter 'weight' of f32 [3, 2], but " + last +
                   " has the parameter 'weight' of f32 [4, 2]",
               distribute(world, wider));
  nn::Linear<> fewer(2, 3, {.bias = !is_last});
  EXPECT_ERROR("rank 0 has the parameter 'bias' of f32 [3], but " + last + " has nothing more",
               distribute(world, fewer));

  EXPECT_ERROR("has the leaf 'a' of f32 [3]", sum(leaf(world, "a", {is_last ? 3 : 2})).backward());
  const T a = leaf(world, "a");
  const T extra = is_last ? leaf(world, "b") : a;
  EXPECT_ERROR("rank 0 has nothing more, but " + last + " has the leaf 'b' of f32 [2]", sum(a).backward());
}

}  // namespace
}  // namespace kiln::test
