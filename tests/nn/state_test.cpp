// What acts on whole modules: modes, freezing, ties, moves, loading, initial values.
#include <cmath>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(ModuleState, (std::vector<std::string>{"cpu", "cpu-nofusion", "general", "cuda"}));

using T = Tensor<>;
using Names = std::vector<std::string>;

struct Net {
  nn::Linear<> first{2, 2}, second{2, 2};
  nn::Sequential<> rest{nn::BatchNorm1d<>{2}, [](const T& x) { return 2 * x; }, nn::Dropout<>{1}};
  KILN_MODULE(first, second, rest);

  Net() { second.weight.tie(first.weight); }
  T operator()(const T& x) const { return rest(second(first(x))); }
};

T some_input() { return tensor({{1.0, 2.0}, {-3.0, 0.5}, {0.0, 1.0}}); }
bool is_all_zero(const T& x) { return all(x == 0).item<bool>(); }

TEST_P(ModuleState, ACaptureAndACheckpointFollowTheMode) {
  Net net;
  auto run = capture([&](const T& x) { return net(x); });
  for (int round = 0; round < 6; ++round) {
    nn::train(net, round % 2 == 0);
    EXPECT_EQ(is_all_zero(run(some_input())), round % 2 == 0);
  }
  EXPECT_TRUE(holds(nn::state_dict(net).at("rest.0.num_batches_tracked"), {3}));

  const T loss = sum(square(checkpoint(net, some_input())));
  const T want = sum(square(net(some_input()))).backward()[net.first.weight];
  nn::train(net);
  EXPECT_TRUE(agrees(loss.backward()[net.first.weight], want, 1e-6));

  auto evaluate = capture([&] { nn::eval(net); });
  for (int round = 0; round < 2; ++round) {
    nn::train(net);
    evaluate();
    EXPECT_FALSE(net.rest.at<nn::Dropout<>>(2).mode.is_training());
  }
}

TEST_P(ModuleState, AFrozenPartStaysAsItIsAlsoInACapturedStep) {
  nn::Sequential<> net{nn::Linear<>{2, 2}, nn::Linear<>{2, 1}};
  auto& first = net.at<nn::Linear<>>(0);
  nn::freeze(first);
  optim::AdamW optimizer(nn::parameters(net));
  auto step = capture([&](const T& x) { optimizer.step(sum(net(x)).backward()); });
  for (const bool is_frozen : {true, false, true}) {
    is_frozen ? nn::freeze(first) : nn::unfreeze(first.weight);
    const T before = first.weight.value();
    for (int i = 0; i < 3; ++i) step(some_input());
    EXPECT_EQ(is_all_zero(first.weight.value() - before), is_frozen);
  }
  EXPECT_TRUE(holds(optimizer.state(first.weight.cell()).at("step").value(), {3}));
  EXPECT_ERROR("layer 0 is of another type", net.at<nn::Relu>(0));
  EXPECT_ERROR("an index below 2", net.at<nn::Relu>(2));
}

TEST_P(ModuleState, ACaptureNoticesWhatWasAssignedAnew) {
  nn::Linear<> layer(2, 1);
  optim::Sgd optimizer(nn::parameters(layer));
  auto step = capture([&] { optimizer.step(sum(layer(ones({2}))).backward()); });
  step();
  optimizer = optim::Sgd(nn::parameters(layer), {.lr = 0});
  const T before = layer.weight.value();
  step();
  EXPECT_TRUE(agrees(layer.weight.value(), before));

  nn::KvCache<> cache(4);
  nn::KvCache<> prefix(4);
  static_cast<void>(prefix.append(full({3, 1}, 5.0), ones({3, 1})));
  auto add = capture([&](const T& x) { return sum(cache.append(x, x).first); });
  EXPECT_TRUE(holds(add(ones({1, 1})), {1}));
  cache.clear();
  cache = prefix;
  EXPECT_TRUE(holds(add(ones({1, 1})), {16}));
}

TEST_P(ModuleState, AClearedCacheHasNoHistory) {
  const nn::MultiheadAttention<> layer(2, 1);
  nn::KvCache<> cache(3);
  for (int round = 0; round < 2; ++round, cache.clear())
    EXPECT_EQ(sum(layer(some_input(), {.cache = &cache})).backward().size(), 4);
}

TEST_P(ModuleState, ModesStayApartWhenAVectorMovesThem) {
  std::vector<nn::Dropout<>> layers(1);
  layers.reserve(4);
  const std::vector<nn::Dropout<>> more(1);
  layers.insert(layers.begin(), more.begin(), more.end());
  nn::eval(layers[0]);
  EXPECT_TRUE(layers[1].mode.is_training());
}

TEST_P(ModuleState, ACloneKeepsItsTiesAndAnAssignmentTheCells) {
  Net net;
  const auto cells = nn::parameters(net);
  const Net copy = nn::clone(net);
  EXPECT_TRUE(copy.first.weight.cell() == copy.second.weight.cell());
  for (const Cell<>& cell : cells) nn::init::zeros(cell);
  EXPECT_FALSE(is_all_zero(copy.first.weight.value()));
  net = copy;
  EXPECT_TRUE(nn::parameters(net) == cells);
  EXPECT_TRUE(holds(nn::named_parameters(net).at("rest.0.weight").value(), {1, 1}));
}

TEST_P(ModuleState, TrainingGoesOnAfterAMoveAndACast) {
  nn::Linear<> stays(2, 1);
  nn::Linear<> moves = stays;
  optim::Adam reference(nn::parameters(stays), {.lr = 0.1});
  optim::Adam optimizer(nn::parameters(moves), {.lr = 0.1});
  const Device there = device_named("general-noshuffle");
  for (int step = 0; step < 4; ++step) {
    if (step == 2) nn::to(moves, there);
    if (step == 3) nn::to(moves, DType::f64);
    const T weight = moves.weight.value();
    reference.step(sum(square(stays(some_input()))).backward());
    optimizer.step(sum(square(moves(some_input().to(weight.device()).to(weight.dtype())))).backward());
  }
  EXPECT_EQ(moves.weight.value().device(), there);
  EXPECT_TRUE(agrees(moves.weight.value(), stays.weight.value().to(DType::f64), 1e-6));

  Net net;
  nn::to(net, DType::bf16);
  EXPECT_EQ(nn::state_dict(net).at("rest.0.running_var").dtype(), DType::bf16);
  EXPECT_EQ(nn::state_dict(net).at("rest.0.num_batches_tracked").dtype(), DType::i64);
}

TEST_P(ModuleState, ALoadReportsItsKeysAndIsAllOrNothing) {
  Net net;
  const T before = net.first.bias->value();
  StateDict<> values = nn::state_dict(Net());
  values.erase("second.weight");
  values.erase("rest.0.bias");
  values["extra"] = ones({});
  values["first.bias"] = tensor({1, 2}, {.dtype = DType::f16, .device = Device("cpu")});
  EXPECT_ERROR("missing: rest.0.bias; unexpected: extra", nn::load_state_dict(net, values));
  StateDict<> wrong = values;
  wrong["second.bias"] = ones({3});
  EXPECT_ERROR("expected f32 [2] for second.bias, got f32 [3]",
               nn::load_state_dict(net, wrong, {.strict = false}));
  wrong["second.bias"] = ones({2}, {DType::i8});
  EXPECT_ERROR("got i8 [2]", nn::load_state_dict(net, wrong, {.strict = false}));
  EXPECT_TRUE(agrees(net.first.bias->value(), before));

  const nn::LoadReport report = nn::load_state_dict(net, values, {.strict = false});
  EXPECT_EQ(report.missing_keys, Names{"rest.0.bias"});
  EXPECT_EQ(report.unexpected_keys, Names{"extra"});
  EXPECT_TRUE(agrees(net.first.bias->value(), tensor({1.0, 2.0})));
  EXPECT_TRUE(net.first.bias->value().requires_grad());
}

TEST_P(ModuleState, SkippingTheInitialValuesTakesNoMemory) {
  const std::int64_t before = settled_stats().bytes_in_use;
  const nn::SkipInit skip;
  const nn::TransformerEncoderLayer<> block(512, 8);
  EXPECT_LT(settled_stats().bytes_in_use - before, 64 << 10);
}

TEST_P(ModuleState, InitialisersHaveTheirDistributions) {
  nn::Parameter<> weight(zeros({200, 50, 2}));
  const auto expect_spread = [&](double centre, double deviation, double reach) {
    EXPECT_NEAR(mean(weight.value()).item<double>(), centre, 0.03 * deviation);
    EXPECT_NEAR(kiln::std(weight.value()).item<double>(), deviation, 0.02 * deviation);
    EXPECT_NEAR(amax(abs(weight.value() - centre)).item<double>() / deviation, reach, reach > 3 ? 1 : 0.02);
  };
  const double flat = std::sqrt(3);
  manual_seed(3);
  nn::init::uniform(weight, 1, 3);
  expect_spread(2, 1 / flat, flat);
  nn::init::normal(weight, 1, 0.5);
  expect_spread(1, 0.5, 4.3);
  nn::init::trunc_normal(weight);
  expect_spread(0, 0.8796, 2 / 0.8796);
  nn::init::xavier_uniform(weight, 2);
  expect_spread(0, 2 * std::sqrt(2.0 / 500), flat);
  nn::init::xavier_normal(weight);
  expect_spread(0, std::sqrt(2.0 / 500), 4.3);
  nn::init::kaiming_uniform(weight, {.a = 1});
  expect_spread(0, 0.1, flat);
  nn::init::kaiming_normal(weight, {.fan_out = true});
  expect_spread(0, std::sqrt(2.0 / 400), 4.3);
  nn::init::orthogonal(weight, 2);
  EXPECT_TRUE(agrees(matmul(weight.value().flatten(1).transpose(0, 1), weight.value().flatten(1)),
                     4 * eye(100), 1e-5));
  EXPECT_TRUE(is_all_zero(nn::Embedding<>(3, 4, {.padding_idx = -1}).weight.value()[2]));
  EXPECT_ERROR("at least 2 axes", nn::init::xavier_normal(nn::Parameter<>(ones({3}))));
}

TEST_P(ModuleState, TheSummaryCountsTiedParametersOnce) {
  Net net;
  nn::freeze(net.rest);
  EXPECT_EQ(nn::summary(net), R"(Module  Type         Parameters  Tensors
        Net                  12
first   Linear                6  weight [2, 2], bias [2]
second  Linear                6  weight [2, 2], bias [2]
rest    Sequential            4
rest.0  BatchNorm1d           4  weight [2], bias [2], running_mean [2], running_var [2], num_batches_tracked []
rest.2  Dropout               0
12 parameters, 8 of them trainable; 72 bytes with the buffers
)");
}

}  // namespace
}  // namespace kiln::test
