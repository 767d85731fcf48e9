#include <optional>
#include <thread>
#include <tuple>
#include <utility>

#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Capture);

/// Uses every kind of state: parameters, moments, step counts, a learning rate, a running mean and random
/// numbers.
struct Model {
  nn::Conv2d<> conv{1, 4, 3, {.dtype = DType::f64}};
  nn::Linear<> out{4, 3, {.dtype = DType::f64}};
  nn::Buffer<> running_mean{zeros({4}, {.dtype = DType::f64})};
  KILN_MODULE(conv, out, running_mean);
};

struct Trainer : Model {
  optim::AdamW<> optimizer{nn::parameters<Model>(*this), {.lr = 0.05}};

  Tensor<> step(const Tensor<>& images, const Tensor<>& labels) {
    const Tensor<> features = max_pool2d(relu(conv(images)), 2).flatten(1);
    running_mean.set(0.9 * running_mean.value() + 0.1 * mean(features, 0));
    Tensor<> loss = cross_entropy(out(features * (rand(features.shape()) < 0.8)), labels);
    optimizer.step(loss.backward());
    return loss;
  }
};

/// Every loss, then snapshots taken along the way and the final state, all read at the end.
std::vector<Array> train(bool is_captured) {
  manual_seed(7);
  Trainer trainer;
  const auto plain = [&](const Tensor<>& images, const Tensor<>& labels) {
    return trainer.step(images, labels);
  };
  auto captured = capture(plain);
  std::vector<Tensor<>> kept;
  for (int step = 0; step < 14; ++step) {
    if (step % 3 == 2) trainer.optimizer.set_lr(0.05 / step);
    if (step == 5) kept.push_back(trainer.out.weight.value());
    if (step == 8) trainer.running_mean.set(trainer.running_mean.value() * 2);
    const std::int64_t batch = step % 5 == 4 ? 2 : 3;
    const Tensor<> images = randn({batch, 1, 4, 4}, {.dtype = DType::f64});
    kept.push_back(is_captured && step != 11 ? captured(images, arange(batch))
                                             : plain(images, arange(batch)));
  }
  for (const auto& [name, value] : nn::state_dict(trainer)) kept.push_back(value);
  kept.push_back(rand({2}));
  std::vector<Array> values;
  values.reserve(kept.size());
  for (const Tensor<>& tensor : kept) values.push_back(Array::of(tensor));
  return values;
}

TEST_P(Capture, TrainsExactlyAsThePlainFunctionDoes) {
  const std::vector<Array> want = train(false);
  const std::vector<Array> got = train(true);
  ASSERT_EQ(got.size(), want.size());
  for (std::size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_near(got[i], want[i], 1e-9)) << i;
}

TEST_P(Capture, ReplaysAsOneGraphWhereTheDeviceHasThem) {
  Trainer trainer;
  auto step =
      capture([&](const Tensor<>& images, const Tensor<>& labels) { return trainer.step(images, labels); });
  const Tensor<> images = randn({3, 1, 4, 4}, {.dtype = DType::f64});
  const Tensor<> labels = arange(3);
  const auto repeat = [&](int count) {
    for (int i = 0; i < count; ++i) static_cast<void>(step(images, labels));
  };
  // The first call of a program makes the random stream, and two more must agree.
  repeat(4);
  const Cost cost = cost_of([&] { repeat(5); });
  const bool has_graphs = !GetParam().starts_with("cpu") && GetParam() != "toy";
  EXPECT_EQ(cost.graphs, has_graphs ? 5 : 0);
  EXPECT_EQ(cost.compilations, 0);
  // With a graph, only the result is allocated.
  EXPECT_TRUE(!has_graphs || cost.allocations == 5) << cost.allocations;
}

TEST_P(Capture, RecordsAgainForNewConditions) {
  int calls = 0;
  auto function = capture([&](const Tensor<>& x) {
    ++calls;
    return x + tensor(0.5F);
  });
  for (const float x : {2.F, 3.F, 4.F}) EXPECT_TRUE(holds(function(tensor({x})), {x + 0.5}));

  EXPECT_TRUE(holds(function(tensor({1.F, 2.F})), {1.5, 2.5}));
  EXPECT_TRUE(holds(function(tensor({1}, {.dtype = DType::i32})), {1.5}));
  {
    const NoGrad no_grad;
    EXPECT_TRUE(holds(function(tensor({1.F})), {1.5}));
  }
  EXPECT_TRUE(holds(function(tensor({5.F})), {5.5}));
  EXPECT_EQ(calls, 5);
}

TEST_P(Capture, TellsApartWhatWasOneTensorWhenItRecorded) {
  const Tensor<> one = tensor({1.F});
  const Cell<> a(one);
  const Cell<> b(one);
  auto function = capture([&](const Tensor<>& x, const Tensor<>& y) {
    return x + 10 * y + 100 * a.value() + 1000 * b.value() + 10000 * one;
  });
  EXPECT_TRUE(holds(function(one, one), {11111}));
  for (const float n : {2.F, 3.F, 4.F}) {
    a.set(tensor({n + 2}));
    b.set(tensor({n + 3}));
    EXPECT_TRUE(holds(function(tensor({n}), tensor({n + 1})), {13210 + 1111 * n}));
  }
}

TEST_P(Capture, TakesArgumentsOfAnyLayoutAndLeavesThemAlone) {
  auto function = capture([](Tensor<> x) { return std::move(x) * 2 + 1; });
  const Array values = Rng(3).array({2, 3, 4});
  for (const Placement placement :
       {Placement::reversed, Placement::dense, Placement::gapped, Placement::broadcast}) {
    Array input = values;
    const Tensor<> x = place(input, DType::f64, placement);
    const Array got = Array::of(function(x));
    EXPECT_TRUE(holds(x, input.values));
    for (double& value : input.values) value = value * 2 + 1;
    EXPECT_TRUE(is_near(got, input, 0));
  }
}

TEST_P(Capture, CellsCanSwapShiftAndBeReturned) {
  const Cell<> a(tensor({{1.F, 2.F}, {3.F, 4.F}}));
  const Cell<> b(zeros({2, 2}));
  const Cell<> only_written(zeros({}));
  auto function = capture([&] {
    const Tensor<> old_a = a.value();
    a.set(b.value() + 10);
    b.set(old_a.transpose(0, 1));
    only_written.set(sum(old_a));
    return std::tuple{old_a, std::vector{a.value(), Tensor<>()}};
  });
  std::vector<Tensor<>> olds;
  for (int i = 0; i < 5; ++i) {
    const auto [old_a, rest] = function();
    olds.push_back(old_a);
    EXPECT_TRUE(holds(rest[0], a.value().to_vector<double>()));
    EXPECT_FALSE(rest[1].defined());
  }
  EXPECT_TRUE(holds(olds[0], {1, 2, 3, 4}) && holds(olds[1], {10, 10, 10, 10}) &&
              holds(olds[2], {11, 13, 12, 14}));
  EXPECT_TRUE(holds(olds[4], {21, 22, 23, 24}) && holds(b.value(), {21, 23, 22, 24}) &&
              holds(only_written.value(), {90}));
}

TEST_P(Capture, SnapshotsKeepTheirValues) {
  const Cell<> counter(zeros({2}));
  auto count = capture([&] { counter.set(counter.value() + 1); });
  std::vector<Tensor<>> snapshots;
  for (int i = 0; i < 12; ++i) {
    count();
    // Some are views, and some calls have none.
    if (i % 4 != 3) snapshots.push_back(i % 2 == 0 ? counter.value() : counter.value().slice(0, 1));
  }
  std::size_t next = 0;
  for (int i = 0; i < 12; ++i) {
    if (i % 4 == 3) continue;
    EXPECT_EQ(amax(snapshots[next++]).item<int>(), i + 1);
  }
}

TEST_P(Capture, AThreadsSnapshotsAreNeverTorn) {
  const Cell<> counter(zeros({4096}));
  auto count = capture([&] { counter.set(counter.value() + 1); });
  count();
  std::thread reader([&] {
    for (int i = 0; i < 100; ++i) {
      const Tensor<> snapshot = counter.value();
      const std::vector<float> first = snapshot.to_vector<float>();
      EXPECT_EQ(first, std::vector(first.size(), first[0]));
      EXPECT_EQ(snapshot.to_vector<float>(), first);
    }
  });
  for (int i = 1; i < 200; ++i) count();
  reader.join();
  EXPECT_TRUE(holds(counter.value(), std::vector(4096, 200.0)));
}

TEST_P(Capture, StateMayBeMadeOnTheFirstCallOrChangeItsShape) {
  std::optional<Cell<>> total;
  auto add = capture([&](const Tensor<>& x) {
    if (!total) total.emplace(zeros({1}));
    total->set(total->value() + x);
  });
  for (int i = 0; i < 4; ++i) add(tensor(2.F));
  EXPECT_TRUE(holds(total->value(), {8}));
  total->set(tensor({1.F, 2.F}));
  for (int i = 0; i < 3; ++i) add(tensor(1.F));
  EXPECT_TRUE(holds(total->value(), {4, 5}));
}

TEST_P(Capture, NestsAndDifferentiatesItsArguments) {
  auto inner = capture([](const Tensor<>& x) { return square(x); });
  auto slope = capture([&](const Tensor<>& x) { return sum(inner(x) * 3).backward()[x]; });
  for (const float x : {1.F, 2.F, 3.F}) EXPECT_TRUE(holds(slope(tensor({x}).require_grad()), {6.0 * x}));
}

TEST_P(Capture, RefusesWhatAReplayCouldNotRepeat) {
  const Tensor<> x = tensor({1.F}).require_grad();
  EXPECT_ERROR("reads a tensor to the host",
               capture([](const Tensor<>& t) { return t * (t + 1).item<float>(); })(x));
  EXPECT_ERROR("has a history", capture([](const Tensor<>& t) { return t + 1; })(x * 2));
  const Device other = device_named(GetParam().starts_with("general") ? "cpu-nofusion" : "general-nofusion");
  EXPECT_ERROR("keep to one device",
               capture([&](const Tensor<>& t) { return std::pair{t + 1, ones({1}, {.device = other})}; })(x));

  auto doubled = capture([](const Tensor<>& t) { return t * 2; });
  for (int i = 0; i < 3; ++i) EXPECT_ERROR("through a captured call", (doubled(x) + x).backward());
  EXPECT_TRUE(holds(doubled(x), {2}));
}

TEST_P(Capture, AnErrorInTheFunctionLeavesNoRecording) {
  int calls = 0;
  auto function = capture([&](const Tensor<>& x) {
    const Tensor<> y = x + 1;
    return ++calls == 1 ? matmul(y, zeros({5})) : y;
  });
  EXPECT_ERROR("inner sizes differ", function(ones({2})));
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(holds(function(ones({2})), {2, 2}));
  EXPECT_EQ(calls, 3);
}

TEST_P(Capture, ReportsABadIndexInAnyCall) {
  const Tensor<> table = tensor({10.F, 20.F});
  for (const int bad_call : {0, 1, 3}) {
    auto look_up = capture([&](const Tensor<>& index) { return index_select(table, 0, index) + 1; });
    for (int call = 0; call < 5; ++call) {
      if (call == bad_call) {
        EXPECT_ERROR("index 7 is out of range", look_up(tensor({7})).item<float>());
      } else {
        EXPECT_TRUE(holds(look_up(tensor({call % 2})), {11.0 + 10 * (call % 2)}));
      }
    }
  }
}

TEST_P(Capture, GivesBackItsMemory) {
  static_cast<void>(index_select(ones({1}), 0, tensor({0})).item<float>());
  release_unused_memory(device());
  const Stats before = settled_stats();
  {
    auto function = capture([](const Tensor<>& x) { return sum(matmul(x, x.transpose(0, 1))); });
    for (int size = 1; size <= 12; ++size) {
      for (int i = 0; i < 3; ++i) EXPECT_TRUE(holds(function(ones({size, 2})), {2.0 * size * size}));
    }
  }
  release_unused_memory(device());
  EXPECT_EQ(stats(device()).bytes_in_use, before.bytes_in_use);
  EXPECT_EQ(stats(device()).bytes_reserved, before.bytes_reserved);
}

TEST_P(Capture, AnotherThreadMayUseItsCellsWhileItRecords) {
  const Cell<> weight(tensor(1.F));
  auto function = capture([&] {
    const Tensor<> first = weight.value() + rand({});
    std::thread([&] {
      weight.set(tensor(1.F, {.device = first.device()}));
      static_cast<void>(rand({}, {.device = first.device()}).item<float>());
    }).join();
    return first + weight.value();
  });
  static_cast<void>(function());
  weight.set(tensor(10.F));
  const auto one = function().item<float>();
  EXPECT_GE(one, 20);
  EXPECT_NE(function().item<float>(), one);
}

// In a command graph each sum runs beside the product before it, whose dead operand and workspace it could
// otherwise take over.
TEST_P(Capture, SumsAfterProductsSeeTheirOwnOperands) {
  const auto compute = [](const Tensor<>& x) {
    std::vector<Tensor<>> results;
    for (int turn = 1; turn <= 3; ++turn) {
      const Tensor<> y = cumsum(x * turn, 1);
      const Tensor<> bias = cumsum(y[turn], 0);
      const Tensor<> product = matmul(y.transpose(0, 1), x).transpose(0, 1);
      results.push_back(turn == 3 ? sum(product, 0) : sum(y, 0) + bias);
      results.push_back(product);
    }
    return results;
  };
  auto captured = capture(compute);
  for (int call = 0; call < 5; ++call) {
    const Tensor<> x = randint(2, {4096, 16}).to(DType::f32);
    const std::vector<Tensor<>> got = captured(x);
    const std::vector<Tensor<>> want = compute(x);
    for (std::size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(agrees(got[i], want[i])) << i;
  }
}

}  // namespace
}  // namespace kiln::test
