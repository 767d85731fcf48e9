#include <mpi.h>

#include "mpi/in_world.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

using Collectives = InWorld;
using distributed::ReduceOp;
using T = Tensor<>;

TEST_F(Collectives, CombineTheRanksTensors) {
  const T x = tensor({1.0, -2.0}) * (rank + 1);
  EXPECT_TRUE(holds(all_reduce(world, x), {total, -2 * total}));
  EXPECT_TRUE(holds_about(all_reduce(world, x, ReduceOp::mean), {total / size, -2 * total / size}));
  EXPECT_TRUE(holds(all_reduce(world, x, ReduceOp::max), {size, -2}));
  EXPECT_TRUE(holds(broadcast(world, x, 1), {2, -4}));
  EXPECT_TRUE(agrees(all_gather(world, x.unsqueeze(0)), outer(arange(size) + 1, tensor({1.0, -2.0}))));
  EXPECT_TRUE(agrees(all_gather(world, tensor(world.rank())), arange(world.size())));
  const T rows = arange(2 * size).reshape({-1, 2}) * (rank + 1);
  EXPECT_TRUE(agrees(reduce_scatter(world, rows), (arange(2.0) + 2 * rank).unsqueeze(0) * total));
  EXPECT_TRUE(holds(reduce_scatter(world, rows, ReduceOp::max), {2 * rank * size, (2 * rank + 1) * size}));
  EXPECT_TRUE(on_any_rank(world, is_last));
  EXPECT_FALSE(on_any_rank(world, false));
  EXPECT_EQ(world.local_rank(), world.rank());
}

TEST_F(Collectives, TakeEveryDtypeLayoutAndSize) {
  for (const DType dtype : all_dtypes) {
    const T x = tensor({world.rank() + 1, 0, world.rank() % 2}).to(dtype);
    EXPECT_TRUE(agrees(all_reduce(world, x, ReduceOp::max), tensor({world.size(), 0, 1}).to(dtype)));
    EXPECT_TRUE(agrees(broadcast(world, x, 1), tensor({2, 0, 1}).to(dtype)));
    EXPECT_TRUE(agrees(all_gather(world, x).slice(0, 3, 6), tensor({2, 0, 1}).to(dtype)));
    if (dtype == DType::boolean) continue;
    EXPECT_TRUE(agrees(all_reduce(world, x).slice(0, 0, 2), tensor({total, 0.0}).to(dtype)));
  }
  const T matrix = arange(6.0).reshape({2, 3});
  EXPECT_TRUE(
      agrees(all_reduce(world, is_last ? matrix.transpose(0, 1).reshape({6}).reshape({3, 2}).transpose(0, 1)
                                       : matrix),
             matrix * size));
  EXPECT_EQ(all_gather(world, zeros({2, 0})).shape(), Shape(2 * world.size(), 0));
  const T large = arange(3e6).slice(0, 0, 500'000 * world.size());
  EXPECT_TRUE(agrees(all_reduce(world, large), large * size));
  EXPECT_TRUE(agrees(all_gather(world, reduce_scatter(world, large)), large * size));
  EXPECT_TRUE(holds(all_reduce(world, full({1}, 60000, {.dtype = DType::f16}), ReduceOp::mean), {60000}));
  EXPECT_TRUE(
      holds(all_reduce(world, where(arange(2) == world.rank(), nan, ones({2})), ReduceOp::max), {nan, nan}));
}

TEST_F(Collectives, HaveGradients) {
  const T x = full({world.size()}, rank + 2).require_grad();
  // Each rank weighs its own result differently.
  const auto slope = [&](const T& result) { return (sum(result) * (rank + 1)).backward()[x]; };
  const T all = ones_like(x);
  EXPECT_TRUE(agrees(slope(all_reduce(world, x)), all * total));
  EXPECT_TRUE(agrees(slope(all_reduce(world, x, ReduceOp::mean)), all * total / size, 1e-6));
  EXPECT_TRUE(agrees(slope(broadcast(world, x, 1)), all * (world.rank() == 1 ? total : 0)));
  EXPECT_TRUE(
      agrees(slope(all_gather(world, x).slice(0, 0, world.size())), all * (world.rank() == 0 ? total : 0)));
  EXPECT_TRUE(agrees(slope(reduce_scatter(world, x)), arange(size) + 1));
  EXPECT_TRUE(agrees(slope(reduce_scatter(world, x, ReduceOp::mean)), (arange(size) + 1) / size, 1e-6));
  EXPECT_ERROR("the max of all_reduce has no gradient", slope(all_reduce(world, x, ReduceOp::max)));

  // The losses add up to size * s^2, where s is the sum of the ranks' x.
  const T first = sum(square(all_reduce(world, x))).backward({.create_graph = true})[x];
  EXPECT_TRUE(agrees(first, all * 2 * size * (total + size)));
  EXPECT_TRUE(agrees(sum(first).backward()[x], all * 2 * size * size));
}

TEST_F(Collectives, AreRepeatedByAReplayEvenIfOneRankDropsTheResult) {
  auto step = capture([&](const T& x) {
    const T sums = all_reduce(world, x * 2);
    return is_last ? x : sums + 1;
  });
  for (int call = 1; call < 4; ++call)
    EXPECT_TRUE(holds(step(full({1}, call * (rank + 1))), {is_last ? call * size : 2 * call * total + 1}));
}

TEST_F(Collectives, RanksThatDisagreeAreAllTold) {
  const std::string last = "rank " + std::to_string(world.size() - 1);
  EXPECT_ERROR("rank 0 has all_reduce of f32 [2] by sum, but " + last + " has all_reduce of f32 [3] by sum",
               all_reduce(world, ones({is_last ? 3 : 2})));
  EXPECT_ERROR("has all_gather of i64 [2]", all_gather(world, is_last ? arange(2) : ones({2})));
  EXPECT_ERROR("by max", all_reduce(world, ones({2}), is_last ? ReduceOp::max : ReduceOp::sum));
  EXPECT_ERROR("from rank 1", broadcast(world, ones({2}), is_last ? 1 : 0));
  EXPECT_ERROR(last + " has a barrier",
               is_last ? barrier(world) : static_cast<void>(all_reduce(world, ones({2}))));
  EXPECT_ERROR("a first axis that", reduce_scatter(world, ones({7})));
  EXPECT_TRUE(holds(all_reduce(world, ones({1})), {size})) << "and can go on";
}

TEST_F(Collectives, AnErrorOfTheFirstRankReachesAll) {
  int calls = 0;
  EXPECT_ERROR("the disk is full", on_first_rank(world, [&] {
                 ++calls;
                 throw Error("the disk is full");
               }));
  EXPECT_EQ(calls, world.rank() == 0 ? 1 : 0);
}

TEST_F(Collectives, KeepToTheApplicationsCommunicator) {
  MPI_Comm half = MPI_COMM_NULL;
  ASSERT_EQ(MPI_Comm_split(MPI_COMM_WORLD, world.rank() % 2, -world.rank(), &half), MPI_SUCCESS);
  const distributed::World own = distributed::init(half);
  MPI_Comm_free(&half);
  const T members = flip(arange(world.rank() % 2, world.size(), 2), {0});
  EXPECT_TRUE(agrees(all_gather(own, tensor(world.rank())), members));
  EXPECT_ERROR("the communicator is null", distributed::init(MPI_COMM_NULL));
  EXPECT_ERROR("a positive timeout", distributed::init({.timeout = 0}));
}

}  // namespace
}  // namespace kiln::test
