// A captured function never replays what has visibly changed.
#include <memory>
#include <optional>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Staleness, main_device_names());

using T = Tensor<>;

TEST_P(Staleness, TwoEqualCallsAreNeededForAReplay) {
  int calls = 0;
  auto function = capture([&](const T& x) {
    ++calls;
    return x + tensor(0.5F);
  });
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(holds(function(tensor({1.F * static_cast<float>(i)})), {i + 0.5}));
  EXPECT_EQ(calls, 2);
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(holds(function(tensor({1, 2})), {1.5, 2.5}));
  EXPECT_TRUE(holds(function(tensor({1.F})), {1.5}));
  EXPECT_EQ(calls, 4);
}

TEST_P(Staleness, AFunctionThatHasDifferedIsNeverReplayed) {
  float number = 0;
  const std::vector<std::function<T(const T&)>> functions{
      [&](const T& x) { return x * number; }, [&](const T& x) { return x * tensor(number); },
      [&](const T& x) { return number == 1   ? x
                               : number == 2 ? x + x
                                             : x + x + x; },
      [&](const T& x) { return x * arange(4.0)[static_cast<std::int64_t>(number)]; }};
  for (const auto& function : functions) {
    auto captured = capture(function);
    for (const float next : {1.F, 2.F, 2.F, 2.F, 2.F, 3.F}) {
      number = next;
      EXPECT_TRUE(holds(captured(ones({1})), {number}));
    }
  }
}

TEST_P(Staleness, ASwapAndANewLayerAreNoticed) {
  T a = ones({1, 1});
  T b = a * 2;
  std::vector<nn::Parameter<>> factors;
  factors.reserve(2);
  auto function = capture([&] {
    T product = a + 0;
    for (const nn::Parameter<>& factor : factors) product = product * factor.value().detach();
    return product;
  });
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(holds(function(), {1}));
  std::swap(a, b);
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(holds(function(), {2}));
  factors.emplace_back(tensor(3.F));
  EXPECT_TRUE(holds(function(), {6}));
}

TEST_P(Staleness, AssignmentsInsideAreRepeated) {
  T total = zeros({1});
  T latest;
  std::vector<T> history;
  auto add = capture([&](const T& x) { total += x; });
  auto store = capture([&](const T& x) { return latest = x * 2; });
  auto append = capture([&](const T& x) { history.push_back(x); });
  for (int i = 1; i <= 5; ++i) {
    const T x = full({1}, static_cast<double>(i));
    add(x);
    static_cast<void>(store(x));
    append(x);
  }
  EXPECT_TRUE(holds(total, {15}) && holds(latest, {10}) && holds(cat(history), {1, 2, 3, 4, 5}));
}

TEST_P(Staleness, AssignmentsOutsideAreNoticed) {
  const std::vector<T> masks{tensor(1.F), tensor(2.F)};
  T factor = masks[0];
  std::optional<T> offset = tensor(0.F);
  Cell<> cell(tensor(0.F));
  int calls = 0;
  auto function = capture([&](const T& x) {
    ++calls;
    return x * factor + *offset + cell.value();
  });
  const auto expect_replays = [&](double want) {
    const int before = calls;
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(holds(function(ones({1})), {want}));
    EXPECT_EQ(calls - before, 2);
  };
  expect_replays(1);
  const T earlier = factor;
  factor = masks[1];
  expect_replays(2);
  factor += 1;
  expect_replays(3);
  offset.emplace(tensor(10.F));
  expect_replays(13);
  const Cell<> kept = cell;
  cell = Cell<>(tensor(100.F));
  expect_replays(113);
}

TEST_P(Staleness, ReplacedSwappedAndTiedLayersAreNoticed) {
  nn::Linear<> first(1, 1);
  nn::Linear<> second(1, 1);
  const auto kept = nn::parameters(first);
  const auto plain = [&](const T& x) { return (first(x) + 10 * second(x)).detach(); };
  auto captured = capture(plain);
  const auto expect_follows = [&] {
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(agrees(captured(ones({1})), plain(ones({1})), 1e-6));
  };
  expect_follows();
  first = nn::Linear<>(1, 1);
  expect_follows();
  std::swap(first, second);
  expect_follows();
  second.weight.tie(first.weight);
  expect_follows();
}

TEST_P(Staleness, CellsAndModulesOfItsOwnAreReplayed) {
  int calls = 0;
  auto function = capture([&](const T& x) {
    ++calls;
    const Cell<> local(x * 2);
    local.set(local.value() + 1);
    return nn::Dropout<>(0)(local.value());
  });
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(holds(function(full({1}, static_cast<double>(i))), {2.0 * i + 1}));
  EXPECT_EQ(calls, 2);
}

TEST_P(Staleness, ASwappedVectorOfCachesIsNoticed) {
  const NoGrad no_grad;
  using Caches = std::vector<nn::KvCache<>>;
  struct Conversation {
    std::string title;
    Caches caches = Caches(2, nn::KvCache<>(16));
  };
  // With a query of zeros, attention is the mean of the cached values.
  const auto mean_so_far = [](Caches& caches, const T& value) {
    return caches[0].attend(value * 0, value, value) + caches[1].attend(value * 0, value, value);
  };
  Conversation current;
  Conversation other;
  const std::function<T(const T&)> erased = [&, own = &current](const T& x) {
    return mean_so_far(own->caches, x);
  };
  const auto check = [&](auto step) {
    const auto after = [&](double value) { return mean(step(full({1, 1, 1, 8}, value))); };
    for (int i = 0; i < 5; ++i) EXPECT_TRUE(holds(after(1), {2}));
    std::swap(current.caches, other.caches);
    for (int i = 0; i < 5; ++i) EXPECT_TRUE(holds(after(3), {6}));
    current.caches.swap(other.caches);
    EXPECT_TRUE(holds(after(7), {4}));
    EXPECT_EQ(current.caches[1].length(), 6);
    EXPECT_EQ(other.caches[1].length(), 5);
    current = other = {};
  };
  check(capture([&](const T& x) { return mean_so_far(current.caches, x); }));
  check(capture(erased));
}

TEST_P(Staleness, VectorsThatDoNotMatterCostAFewRecordings) {
  std::vector<Cell<>> cells{Cell<>(full({1}, 2.0))};
  std::vector<Cell<>> others{Cell<>(full({1}, 3.0))};
  const Cell<>& first = cells[0];
  int calls = 0;
  auto step = capture([&](const T& x) {
    calls += static_cast<int>(cells.size());
    return x * first.value();
  });
  for (int i = 0; i < 20; ++i) {
    EXPECT_TRUE(holds(step(ones({1})), {2}));
    if (i >= 2) std::swap(cells, others);
  }
  EXPECT_LE(calls, 8);
}

nn::Linear<> scaling_by(double factor) {
  nn::Linear<> layer(1, 1, {.bias = false});
  nn::init::constant(layer.weight, factor);
  return layer;
}

/// Whether the function scales by 2 until `change`, and then by `later`.
testing::AssertionResult follows(const auto& function, const auto& change, double later = 3) {
  const NoGrad no_grad;
  auto step = capture(function);
  for (int i = 0; i < 8; ++i) {
    if (i == 4) change();
    if (testing::AssertionResult result = holds(step(ones({1, 1})), {i < 4 ? 2 : later}); !result)
      return result;
  }
  return testing::AssertionSuccess();
}

TEST_P(Staleness, LayersBehindOwningPointersAreWatched) {
  nn::Sequential<> a(scaling_by(2));
  nn::Sequential<> b(scaling_by(3));
  EXPECT_TRUE(follows([&](const T& x) { return a(x); }, [&] { std::swap(a, b); }));
  const nn::Sequential<>* chosen = &b;
  EXPECT_TRUE(follows([&](const T& x) { return (*chosen)(x); }, [&] { chosen = &a; }));
  std::vector<std::unique_ptr<nn::Linear<>>> layers;
  for (const double factor : {2, 3}) layers.push_back(std::make_unique<nn::Linear<>>(scaling_by(factor)));
  EXPECT_TRUE(follows([&](const T& x) { return (*layers[0])(x); }, [&] { std::swap(layers[0], layers[1]); }));
}

TEST_P(Staleness, TheMembersOfACapturedObjectAreWatched) {
  struct Server {
    std::string name;
    std::unique_ptr<nn::Linear<>> head = std::make_unique<nn::Linear<>>(scaling_by(2));
    std::vector<nn::Linear<>> layers{scaling_by(2)};
  };
  const auto server = std::make_unique<Server>();
  auto head = std::make_unique<nn::Linear<>>(scaling_by(3));
  EXPECT_TRUE(follows([own = server.get()](const T& x) { return (*own->head)(x); },
                      [&] { std::swap(server->head, head); }));
  std::vector<nn::Linear<>> none;
  EXPECT_TRUE(
      follows([own = server.get()](const T& x) { return own->layers.empty() ? x * 1 : own->layers[0](x); },
              [&] { std::swap(server->layers, none); }, 1));
}

TEST_P(Staleness, GlobalsAreWatched) {
  static std::vector<nn::Linear<>> layers;
  static const nn::Linear<>* chosen = nullptr;
  layers = {scaling_by(2)};
  std::vector<nn::Linear<>> others{scaling_by(3)};
  EXPECT_TRUE(follows([](const T& x) { return layers[0](x); }, [&] { std::swap(layers, others); }));
  chosen = others.data();
  EXPECT_TRUE(follows([](const T& x) { return (*chosen)(x); }, [&] { chosen = layers.data(); }));
  layers.clear();
}

TEST_P(Staleness, AVectorIsWatchedToItsEndAndAfterItHasGrown) {
  const NoGrad no_grad;
  std::vector<Cell<>> cells(100, Cell<>(full({1}, 2.0)));
  std::vector<Cell<>> others(100, Cell<>(full({1}, 3.0)));
  auto step = capture([&](const T& x) { return x * cells.back().value(); });
  for (int i = 0; i < 12; ++i) {
    if (i == 4) cells.reserve(200);
    if (i == 8) std::swap(cells, others);
    EXPECT_TRUE(holds(step(ones({1})), {i < 8 ? 2.0 : 3.0})) << i;
  }
}

TEST_P(Staleness, SwappedModelsAreNoticed) {
  const NoGrad no_grad;
  std::vector<nn::Linear<>> layers{scaling_by(2)};
  std::vector<nn::Linear<>> other_layers{scaling_by(3)};
  auto head = std::make_unique<nn::Linear<>>(scaling_by(5));
  auto other_head = std::make_unique<nn::Linear<>>(scaling_by(7));
  int calls = 0;
  auto step = capture([&](const T& x) {
    ++calls;
    return (*head)(layers[0](x));
  });
  const auto expect = [&](double product) {
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(holds(step(ones({1, 1})), {product}));
  };
  expect(10);
  std::swap(layers, other_layers);
  expect(15);
  std::swap(head, other_head);
  expect(21);
  EXPECT_EQ(calls, 6);
}

}  // namespace
}  // namespace kiln::test
