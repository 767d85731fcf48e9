#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"
#include "support/tuning.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(FusedLookups, (std::vector<std::string>{"cpu", "general", "cuda", "vulkan"}));

/// Messages along edges with repeated ends, weighted and added into their targets.
struct Edges {
  explicit Edges(std::int64_t width) : x(randn({nodes, width})), weights(rand({edges, 1})) {
    sync(default_device());
  }

  Tensor<> sent(const Tensor<>& features) const { return index_select(features, 0, from) * weights; }
  Tensor<> passed(const Tensor<>& features) const {
    return index_add(zeros_like(features), 0, to, sent(features));
  }
  /// The same as a product with the adjacency matrix.
  Tensor<> adjacency() const {
    return matmul(one_hot(to, nodes).to(DType::f32).transpose(0, 1),
                  one_hot(from, nodes) * weights.to(DType::f32));
  }

  static constexpr std::int64_t nodes = 24;
  static constexpr std::int64_t edges = 600;
  Tensor<> from = randint(nodes, {edges});
  Tensor<> to = randint(nodes, {edges});
  Tensor<> x;
  Tensor<> weights;
};

TEST_P(FusedLookups, MessagePassingIsOneKernelInEachDirection) {
  for (const std::int64_t width : {3, 64}) {
    const Edges graph(width);
    const Tensor<> x = graph.x.require_grad();
    const Tensor<> slope = randn(x.shape());
    Tensor<> y, dx;
    // One launch clears the sums, whose memory is all that is allocated. The first call makes the fault
    // slots.
    (void)sum(graph.passed(x)).item<float>();
    const Cost forward = cost_of([&] { y = graph.passed(x); });
    EXPECT_EQ(forward.launches, 2);
    EXPECT_EQ(forward.allocations, 1);
    const Cost backward = cost_of([&] { dx = y.backward(slope)[x]; });
    EXPECT_EQ(backward.launches, 2);
    EXPECT_EQ(backward.allocations, 1);
    EXPECT_TRUE(agrees(y, matmul(graph.adjacency(), graph.x), 1e-5));
    EXPECT_TRUE(agrees(dx, matmul(graph.adjacency().transpose(0, 1), slope), 1e-5));
  }
}

TEST_P(FusedLookups, HalfTermsAreAddedInF32) {
  const Tensor<> table = full({2, 32}, 0.5, {.dtype = DType::bf16});
  const Tensor<> index = zeros({1024}, {.dtype = DType::i64});
  const Tensor<> sums = index_add(zeros_like(table), 0, index, index_select(table, 0, index) * 2);
  EXPECT_TRUE(holds(sums.select(1, 31), {1024, 0}));
}

TEST_P(FusedLookups, LookupsInOneTableShareALaunchAndSoDoTheirGradients) {
  const Tensor<> table = tensor({{1.0F}, {10.0F}, {100.0F}}).require_grad();
  const Tensor<> cells = tensor({0, 1, 1});
  const auto blend = [&] { return embedding(cells, table) * 0.25 + embedding(cells + 1, table) * 0.75; };
  Tensor<> y, gradient;
  const Tensor<> slope = ones({3, 1});
  EXPECT_LE(cost_of([&] { y = blend(); }).launches, 2);
  EXPECT_TRUE(holds(y, {7.75, 77.5, 77.5}));
  EXPECT_EQ(cost_of([&] { gradient = y.backward(slope)[table]; }).launches, 2);
  EXPECT_TRUE(holds(gradient, {0.25, 1.25, 1.5}));
}

TEST_P(FusedLookups, ABagOfEmbeddingsIsOneKernel) {
  const Tensor<> table = arange(40, {.dtype = DType::f32}).reshape({5, 8});
  const Tensor<> bags = tensor({{0, 4}, {1, 1}}).to(DType::i64);
  Tensor<> means;
  EXPECT_EQ(cost_of([&] { means = mean(embedding(bags, table), 1); }).launches, 1);
  EXPECT_TRUE(holds(means.select(1, 1), {17, 9}));
}

TEST_P(FusedLookups, ABadIndexNamesItsOpAndSparesTheOtherResults) {
  const Tensor<> table = tensor({{1.0F}, {2.0F}});
  const Tensor<> good = tensor({1, 0}), bad = tensor({1, 7});
  const Tensor<> kept = index_select(table, 0, good) * 2;
  const Tensor<> spoiled = kept + embedding(bad, table);
  EXPECT_ERROR("embedding: index 7 is out of range for axis 0 of size 2", Array::of(spoiled));
  EXPECT_TRUE(holds(kept, {4, 2}));
  // The same structure with another caller must not inherit that name.
  EXPECT_ERROR("index_select: index 7", Array::of(index_select(table, 0, bad) * 2));
  EXPECT_ERROR("index_add: index -1", Array::of(index_add(table, 0, good - 1, kept * 3)));
}

TEST_P(FusedLookups, AnIndexIsCheckedThoughItsElementIsNotUsed) {
  const Tensor<> table = tensor({1.0F, 2.0F});
  const Tensor<> bad = tensor({1, 7});
  EXPECT_ERROR("index 8", Array::of(index_select(table, 0, bad + 1).slice(0, 0, 1) * 2 +
                                    index_select(table, 0, bad * 0).slice(0, 0, 1)));
  (void)index_select(table, 0, bad * 2 - 1);
  EXPECT_ERROR("index 13", sync(device()));
}

TEST_P(FusedLookups, DeterministicSumsFollowTheOrderOfTheIndices) {
  const Edges graph(64);
  const Tensor<> terms = graph.sent(graph.x).to(Device("cpu-nofusion"));
  const Tensor<> want =
      index_add(zeros({Edges::nodes, 64}, {.device = terms.device()}), 0, graph.to.to(terms.device()), terms);
  const Deterministic mode;
  const Tensor<> got = graph.passed(graph.x);
  EXPECT_TRUE(agrees(got, want));
}

TEST_P(FusedLookups, ComputedPartsAreWrittenStraightIntoTheirConcatenation) {
  const Tensor<> x = tensor({{1.0F, 2.0F}, {3.0F, 4.0F}});
  Tensor<> joined;
  const Cost cost = cost_of([&] { joined = cat({x * 2, zeros({2, 1}), x + 1}, 1); });
  EXPECT_EQ(cost.launches, 1);
  EXPECT_EQ(cost.allocations, 1);
  EXPECT_TRUE(holds(joined, {2, 4, 0, 2, 3, 6, 8, 0, 4, 5}));
}

}  // namespace
}  // namespace kiln::test
