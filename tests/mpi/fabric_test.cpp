// The exchange from device to device.
#include <mpi.h>

#include "distributed/group.hpp"
#include "mpi/in_world.hpp"
#include "mpi/task.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"

namespace kiln::test {
namespace {

using detail::distributed::Bytes;
using detail::distributed::CheckedLink;
using detail::runtime::Collective;
using detail::runtime::Fabric;
using distributed::ReduceOp;
using T = Tensor<>;

class IdleFabric final : public Fabric {
 public:
  bool takes(const Collective& /*collective*/) const override { return false; }
  std::unique_ptr<detail::runtime::Request> start(const Collective& /*collective*/,
                                                  const std::byte* /*source*/, std::byte* /*target*/,
                                                  const Driver::Completion& /*ready*/) override {
    return nullptr;
  }
  void abandon() noexcept override {}
};

/// Notes the invitations that it is joined with.
class NotingPort final : public detail::runtime::FabricPort {
 public:
  NotingPort(std::int64_t identity, std::vector<Bytes>& invitations)
      : identity_(identity), invitations_(invitations) {}

  std::int64_t identity() const override { return identity_; }
  Bytes unique_id(bool is_first) const override { return {is_first ? std::byte{7} : std::byte{0}}; }
  std::unique_ptr<Fabric> join(std::span<const std::byte> unique_id, int /*rank*/,
                               int /*size*/) const override {
    invitations_.emplace_back(unique_id.begin(), unique_id.end());
    return std::make_unique<IdleFabric>();
  }

 private:
  std::int64_t identity_;
  std::vector<Bytes>& invitations_;
};

using Fabrics = InWorld;

TEST_F(Fabrics, AreJoinedOnceAndOnlyIfEachRankHasADeviceOfItsOwn) {
  CheckedLink& wire = detail::distributed::wire_of(world);
  std::vector<Bytes> invitations;
  const NotingPort own(world.rank() + 1, invitations);
  const NotingPort first(1, invitations);
  EXPECT_EQ(wire.fabric_among("test", is_last ? &first : &own), nullptr);
  EXPECT_EQ(wire.fabric_among("test", is_last ? nullptr : &own), nullptr);
  EXPECT_TRUE(invitations.empty());

  const Fabric* const fabric = wire.fabric_among("test", &own);
  EXPECT_NE(fabric, nullptr);
  EXPECT_EQ(wire.fabric_among("test", &own), fabric);
  EXPECT_EQ(invitations, std::vector<Bytes>{{std::byte{7}}});

  CheckedLink::Transfer under_way(wire, detail::distributed::Link::Lane::buckets, {.count = 1}, Bytes(1));
  EXPECT_EQ(wire.fabric_among("test", &own), nullptr);
  under_way.finish("test");
  EXPECT_EQ(wire.fabric_among("test", &own), fabric);
}

TEST(Replays, StopAtACollectiveOfWhatABadIndexSpoiled) {
  const distributed::World world = distributed::init(MPI_COMM_SELF);
  auto step = capture([&](const T& index) { return all_reduce(world, index_select(arange(3.0), 0, index)); });
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(holds(step(full({1}, call)), {1.0 * call}));
  EXPECT_ERROR("out of range", step(full({1}, 3)));
}

/// Each rank is a world of its own, so that NCCL runs however many GPUs there are.
class Nccl : public testing::Test {
 protected:
  void SetUp() override {
    if (!default_device().name().starts_with("cuda")) GTEST_SKIP() << "NCCL takes CUDA tensors only";
  }

  const distributed::World world = distributed::init(MPI_COMM_SELF);
};

TEST_F(Nccl, CarriesEveryCollective) {
  const T x = arange(6.0).reshape({2, 3}).transpose(0, 1);
  for (const T& result : {all_reduce(world, x), all_reduce(world, x, ReduceOp::mean), broadcast(world, x),
                          all_gather(world, x), reduce_scatter(world, x)})
    EXPECT_TRUE(agrees(result, x));
  EXPECT_TRUE(holds(all_reduce(world, arange(3), ReduceOp::max), {0, 1, 2}));
  EXPECT_EQ(world.traffic().nccl_bytes, 6 * 24);
  EXPECT_EQ(world.traffic().bytes, 6 * 24);

  const distributed::World without = distributed::init(MPI_COMM_SELF, {.allow_nccl = false});
  EXPECT_TRUE(agrees(all_reduce(without, x), x));
  EXPECT_EQ(without.traffic().nccl_bytes, 0);
}

TEST_F(Nccl, RunsBetweenTheGraphsOfAReplay) {
  auto step = capture([&](const T& x) { return cumsum(all_reduce(world, cumsum(x * 2, 0)), 0) + 1; });
  for (int call = 1; call < 4; ++call)
    EXPECT_TRUE(holds(step(full({2}, 1.0 * call)), {2.0 * call + 1, 6.0 * call + 1}));
  const std::int64_t before = world.traffic().nccl_bytes;
  EXPECT_EQ(cost_of([&] { EXPECT_TRUE(holds(step(tensor({5.0, 1.0})), {11, 23})); }).graphs, 1);
  EXPECT_EQ(world.traffic().nccl_bytes - before, 8);
}

TEST_F(Nccl, ReducesTheGradientsOfACapturedStep) {
  const FitOptions options{.steps = 20, .capture = true, .stream = nullptr};
  Task together(world);
  Task alone({});
  const std::int64_t before = world.traffic().nccl_bytes;
  // The first batch of each of the two sizes is recorded.
  EXPECT_EQ(cost_of([&] { together.fit(options); }).graphs, 18);
  alone.fit(options);
  const StateDict<> want = nn::state_dict(alone.model);
  std::int64_t bytes = 0;
  for (const auto& [name, value] : nn::state_dict(together.model)) {
    EXPECT_TRUE(agrees(value, want.at(name), 1e-5)) << name;
    bytes += 4 * value.numel();
  }
  EXPECT_GE(world.traffic().nccl_bytes - before, 20 * bytes);
}

}  // namespace
}  // namespace kiln::test
