// A weight that is meant to train either trains, or the optimizer says why it cannot.
#include <array>
#include <bit>
#include <functional>
#include <memory>

#include "kiln/io.hpp"
#include "nn/provenance.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Untrained, (std::vector<std::string>{"cpu", "cpu-nofusion", "general", "cuda"}));

using T = Tensor<>;
using Model = std::function<T(const T&)>;

struct Net {
  nn::Linear<> body{2, 3}, head{3, 1};
  KILN_MODULE(body, head);

  T operator()(const T& x) const { return head(tanh(body(x))); }
};

T input() { return tensor({{1.0, 2.0}, {-1.0, 0.5}}); }
T loss_of(const Model& model) { return mean(square(model(input()) - 1)); }

void train(const Model& model, optim::Optimizer& optimizer) {
  for (int step = 0; step < 4; ++step) optimizer.step(loss_of(model).backward());
}

bool moves(const nn::Parameter<>& weight, const Model& model, optim::Optimizer& optimizer) {
  const std::vector<double> before = weight.value().to_vector<double>();
  train(model, optimizer);
  return !holds(weight.value(), before);
}

TEST_P(Untrained, APassingCopyTrainsItsOriginal) {
  const Net start;
  Net reference = nn::clone(start);
  optim::Adam plain(nn::parameters(reference), {.lr = 0.1});
  train(std::ref(reference), plain);

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the copy is what is tested.
  const auto by_value = [](Net copy, const T& x) { return Net(copy)(x); };
  for (const bool is_captured : {false, true}) {
    Net net = nn::clone(start);
    optim::Adam optimizer(nn::parameters(net), {.lr = 0.1});
    const auto step = [&] {
      optimizer.step(loss_of([&](const T& x) { return by_value(net, x); }).backward());
    };
    auto captured = capture(step);
    for (int i = 0; i < 4; ++i) is_captured ? captured() : step();
    EXPECT_TRUE(agrees(net.body.weight.value(), reference.body.weight.value(), 1e-5));
  }
}

TEST_P(Untrained, OnlyAnUnchangedCopyPassesItsGradientOn) {
  nn::Parameter<> weight(tensor(3.0));
  const auto through = [&](const auto& change) {
    T loss;
    {
      nn::Parameter<> copy = weight;
      change(copy);
      loss = square(copy.value()) + weight.value();
    }
    return loss.backward({.inputs = {weight}})[weight].template item<double>();
  };
  EXPECT_EQ(through([](nn::Parameter<>& /*copy*/) {}), 7);
  EXPECT_EQ(through([](nn::Parameter<>& copy) { copy.set(tensor(5.0)); }), 1);
  EXPECT_EQ(through([&](nn::Parameter<>& /*copy*/) { weight.set(tensor(4.0)); }), 1);
  const T of_clone = nn::clone(weight).value() * 2;
  EXPECT_FALSE(of_clone.backward().contains(weight));
}

TEST_P(Untrained, ALastingCopyInTheOriginalsPlaceIsRefused) {
  Net net;
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  EXPECT_ERROR("'body.weight' has no gradient, but a copy of it has", train(net, optimizer));
  EXPECT_ERROR("'head.weight' has no gradient, but a copy",
               train([&net, head = net.head](const T& x) { return head(net.body(x)); }, optimizer));
  EXPECT_TRUE(moves(net.head.weight, std::ref(net), optimizer));
}

TEST_P(Untrained, OrdinarySetUpsAreLeftAlone) {
  Net student;
  const Net teacher = student;
  Net average = student;
  optim::Sgd optimizer(nn::parameters(student), {.lr = 0.1});
  const Net unrelated;
  // The student's head is left out, as a skipped layer would be.
  const auto distil = [&](const T& x) { return student.body(x) + teacher(x) + average(x) + unrelated(x); };
  EXPECT_TRUE(moves(student.body.weight, distil, optimizer));
  average = student;
  EXPECT_TRUE(moves(student.body.weight, distil, optimizer));

  Net tuned;
  optim::Sgd of_head(nn::parameters(tuned.head), {.lr = 0.1});
  EXPECT_FALSE(moves(tuned.body.weight, std::ref(tuned), of_head));
  optim::Sgd of_bias(std::vector{nn::named_parameters(tuned).at("head.bias")}, {.lr = 0.1});
  EXPECT_TRUE(moves(*tuned.head.bias, std::ref(tuned), of_bias));

  tuned.head = nn::Linear<>(3, 1);
  optim::Sgd of_new_head(nn::parameters(tuned.head), {.lr = 0.1});
  EXPECT_FALSE(moves(tuned.head.weight, std::ref(tuned), of_bias));
  EXPECT_TRUE(moves(tuned.head.weight, std::ref(tuned), of_new_head));
}

TEST_P(Untrained, AnOptimizerFollowsAReplacedLayer) {
  auto net = std::make_unique<Net>();
  optim::Adam optimizer(nn::parameters(*net), {.lr = 0.1});
  train(std::ref(*net), optimizer);
  Net moved = std::move(*net);
  net.reset();

  moved.head = nn::Linear<>(3, 5);
  EXPECT_TRUE(moves(moved.head.weight, std::ref(moved), optimizer));
  EXPECT_TRUE(holds(optimizer.state(moved.head.weight.cell()).at("step").value(), {4}));
  EXPECT_TRUE(holds(optimizer.state(moved.body.weight.cell()).at("step").value(), {8}));
  moved = Net();
  EXPECT_TRUE(moves(moved.body.weight, std::ref(moved), optimizer));
}

TEST_P(Untrained, ALayerThatComesLaterIsRefused) {
  nn::Sequential<> net{nn::Linear<>(2, 2)};
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  net.push_back(nn::Linear<>(2, 1));
  EXPECT_ERROR("'1.weight' joined the module after the optimizer was made", train(std::ref(net), optimizer));
  optimizer.add_param_group(nn::parameters(net.at<nn::Linear<>>(1)));
  EXPECT_TRUE(moves(net.at<nn::Linear<>>(1).weight, std::ref(net), optimizer));

  std::vector<nn::Linear<>> layers{{2, 2}, {2, 1}};
  optim::Sgd of_vector(nn::parameters(layers), {.lr = 0.1});
  layers[1] = nn::Linear<>(2, 1);
  EXPECT_ERROR("no module holds '1.weight' any more",
               train([&](const T& x) { return layers[1](layers[0](x)); }, of_vector));
}

template <class Member>
struct Forgetful {
  Member forgotten;
  nn::Linear<> head{2, 1};
  KILN_MODULE(head);
};

template <class Member>
void expect_refusal(Member member, const auto& apply) {
  Forgetful<Member> net{std::move(member)};
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  const auto model = [&](const T& x) { return net.head(apply(net.forgotten, x)); };
  EXPECT_ERROR("the Forgetful holds a parameter of shape [2, 2] that its KILN_MODULE does not list",
               train(model, optimizer));
  nn::freeze(net.forgotten);
  EXPECT_TRUE(moves(net.head.weight, model, optimizer));
}

TEST_P(Untrained, ALayerThatIsNotListedIsRefused) {
  const auto call = [](const auto& layer, const T& x) { return layer(x); };
  expect_refusal(nn::Linear<>(2, 2), call);
  expect_refusal(nn::Sequential<>{nn::Linear<>(2, 2)}, call);
  expect_refusal(std::vector{nn::Linear<>(2, 2)},
                 [](const auto& layers, const T& x) { return layers[0](x); });
  expect_refusal(std::vector{nn::Parameter<>(eye(2))},
                 [](const auto& all, const T& x) { return matmul(x, all[0].value()); });

  struct Derived : Net {
    nn::Linear<> extra{1, 1};
  } derived;
  optim::Sgd optimizer(nn::parameters(derived));
  EXPECT_ERROR("does not list", train([&](const T& x) { return derived.extra(derived(x)); }, optimizer));
}

TEST_P(Untrained, WhatIsNotListedIsNeitherSavedNorEvaluatedInSilence) {
  Forgetful<nn::BatchNorm1d<>> net{{2}};
  EXPECT_ERROR("state_dict: the Forgetful holds a parameter of shape [2]", nn::state_dict(net));
  EXPECT_ERROR("eval: the Forgetful holds a layer with a training mode", nn::eval(net));
  nn::eval(net.forgotten);
  nn::eval(net);
  EXPECT_EQ(nn::state_dict(net).size(), 2U);
}

TEST_P(Untrained, ASequentialListsWhatItsLambdasHold) {
  nn::Sequential<> net{nn::Linear<>(2, 2),
                       [layers = std::vector{nn::Linear<>(2, 2)}, drop = nn::Dropout<>(1)](const T& x) {
                         return x + drop(layers[0](x));
                       }};
  nn::eval(net);
  const T before = nn::state_dict(net).at("1.0");
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  train(std::ref(net), optimizer);
  EXPECT_EQ(nn::parameters(net).size(), 4U);
  EXPECT_FALSE(agrees(nn::state_dict(net).at("1.0"), before));
}

TEST_P(Untrained, Int8WeightsAreFrozenOrBecomeReals) {
  Net net;
  nn::quantize(net);
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  EXPECT_FALSE(moves(net.body.weight, std::ref(net), optimizer));

  Net loaded;
  nn::load_state_dict(loaded, nn::state_dict(net));
  optim::Sgd of_loaded(nn::parameters(loaded), {.lr = 0.1});
  EXPECT_ERROR("'body.weight' holds int8 weights", train(std::ref(loaded), of_loaded));
  nn::freeze(loaded.body);
  nn::unfreeze(loaded.head);
  EXPECT_TRUE(moves(loaded.head.weight, std::ref(loaded), of_loaded));
}

struct Tied {
  std::vector<Net> nets{2};
  KILN_MODULE(nets);
};

TEST_P(Untrained, ACopyKeepsItsTiesAndALoadMustRespectThem) {
  Tied original;
  const StateDict<> untied = nn::state_dict(original);
  original.nets[1].head.weight.tie(original.nets[0].head.weight);
  const Net part = original.nets[1];
  Tied copy = original;
  EXPECT_TRUE(copy.nets[1].head.weight.cell() == copy.nets[0].head.weight.cell());
  EXPECT_FALSE(copy.nets[1].head.weight.cell() == original.nets[1].head.weight.cell());
  EXPECT_FALSE(copy.nets[1].head.weight.cell() == part.head.weight.cell());

  EXPECT_ERROR("nets.0.head.weight and nets.1.head.weight are tied, but their values differ",
               nn::load_state_dict(copy, untied));
  StateDict<> equal = untied;
  equal["nets.1.head.weight"] = untied.at("nets.0.head.weight") * 1;
  EXPECT_NO_THROW(nn::load_state_dict(copy, equal));
}

TEST_P(Untrained, WeightsThatAreNotLoadedGetTheirInitialValues) {
  const nn::SkipInit skip;
  Net net;
  nn::init::constant(*net.head.bias, 3);
  nn::to(net, DType::f64);
  const Net copy = net;
  nn::load_state_dict(net, StateDict<>{{"body.weight", ones({3, 2})}}, {.strict = false});

  EXPECT_TRUE(holds(net.body.weight.value(), std::vector(6, 1.0)));
  EXPECT_TRUE(holds(net.head.bias->value(), {3}));
  const T drawn = net.head.weight.value();
  EXPECT_TRUE(drawn.requires_grad() && drawn.dtype() == DType::f64);
  EXPECT_TRUE(all((drawn != 0) & (abs(drawn) < 0.58)).item<bool>());
  EXPECT_TRUE(agrees(copy.head.weight.value(), drawn));
}

TEST_P(Untrained, BatchNormLoadsWithAnyCounterOrNone) {
  nn::Sequential<> net{nn::BatchNorm1d<>(2)};
  StateDict<> values = nn::state_dict(net);
  values["0.num_batches_tracked"] = tensor({5});
  nn::load_state_dict(net, values);
  values.erase("0.num_batches_tracked");
  EXPECT_TRUE(nn::load_state_dict(net, values).missing_keys.empty());
  EXPECT_TRUE(agrees(nn::state_dict(net).at("0.num_batches_tracked"), tensor(5)));
}

TEST_P(Untrained, ASnapshotThatIsMovedBackGoesOnTraining) {
  Net net;
  optim::Adam optimizer(nn::parameters(net), {.lr = 0.1});
  Net best = net;
  train(std::ref(net), optimizer);
  net = std::move(best);
  EXPECT_TRUE(moves(net.body.weight, std::ref(net), optimizer));
  const nn::Linear<> kept = std::move(net.head);
  net.head = nn::Linear<>(3, 1);
  EXPECT_TRUE(moves(net.head.weight, std::ref(net), optimizer));
}

TEST_P(Untrained, ACheckpointFollowsAReplacementAndASwap) {
  struct Pair {
    nn::Linear<> a{2, 2}, b{2, 2}, head{2, 1};
    KILN_MODULE(a, b, head);
    T operator()(const T& x) const { return head(b(tanh(a(x)))); }
  };
  const ScratchFolder folder;
  Pair net, other;
  optim::Adam optimizer(nn::parameters(net), {.lr = 0.1});
  optim::Adam of_other(nn::parameters(other), {.lr = 0.1});
  train(std::ref(net), optimizer);
  std::swap(net.a, net.b);
  net.head = nn::Linear<>(2, 3);
  other.head = nn::Linear<>(2, 3);
  io::save_checkpoint(folder.path() / "run.safetensors", net, optimizer);
  io::load_checkpoint(folder.path() / "run.safetensors", other, of_other);
  train(std::ref(net), optimizer);
  train(std::ref(other), of_other);
  EXPECT_TRUE(agrees(other(input()), net(input())));
}

TEST_P(Untrained, AnArgumentThatOutlastsBackwardIsRefusedBesideItsOriginal) {
  Net net;
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  const auto step = [&] { optimizer.step((sum(Net(net)(input())) + sum(net(input()))).backward()); };
  EXPECT_ERROR("goes to a new copy in each step", (step(), step()));

  optim::Sgd with_teachers(nn::parameters(net), {.lr = 0.1});
  for (int round = 0; round < 3; ++round) {
    const Net teacher = net;  // NOLINT(performance-unnecessary-copy-initialization)
    EXPECT_TRUE(moves(net.body.weight, [&](const T& x) { return net(x) + teacher(x); }, with_teachers));
  }
}

TEST_P(Untrained, ACopyMayNotTakeAnUpdateOfItsBuffersWithIt) {
  nn::Sequential<> net{nn::Linear<>{2, 3}, nn::BatchNorm1d<>{3}};
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  EXPECT_ERROR("batch norm's statistics",
               train([&](const T& x) { return nn::Sequential<>(net)(x); }, optimizer));
  {
    const NoGrad no_grad;
    static_cast<void>(nn::Sequential<>(net)(input()));
  }
  EXPECT_TRUE(moves(net.at<nn::Linear<>>(0).weight, std::ref(net), optimizer));
}

TEST_P(Untrained, ALayerBehindAnUnlistedPointerIsRefused) {
  struct Holder {
    nn::Linear<> body{2, 3};
    std::unique_ptr<nn::Linear<>> head = std::make_unique<nn::Linear<>>(3, 1);
    KILN_MODULE(body);
  } net;
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  const Model model = [&](const T& x) { return (*net.head)(net.body(x)); };
  EXPECT_ERROR("does not list", train(model, optimizer));
  nn::freeze(*net.head);
  EXPECT_TRUE(moves(net.body.weight, model, optimizer));
}

TEST_P(Untrained, MembersThatOnlyLookLikeAVectorAreNotFollowed) {
  const auto backbone = std::make_unique<nn::Linear<>>(2, 2);
  static_cast<void>(nn::parameters(*backbone));
  const auto start = std::bit_cast<std::uintptr_t>(backbone.get());
  const std::uintptr_t far = start + (sizeof(nn::Linear<>) << 30);
  const Forgetful<std::array<std::uintptr_t, 3>> net{{start, far, far}};
  optim::Sgd optimizer(nn::parameters(net), {.lr = 0.1});
  EXPECT_TRUE(moves(net.head.weight, [&](const T& x) { return net.head((*backbone)(x)); }, optimizer));
}

TEST_P(Untrained, AModuleThatIsReplacedByItsCopyKeepsNoAncestors) {
  nn::Parameter<> weight(ones({1}));
  const std::weak_ptr first = detail::Provenance::of(detail::CellAccess::any(weight.cell()));
  for (int round = 0; round < 3; ++round) weight = nn::Parameter<>(weight);
  EXPECT_TRUE(first.expired());
}

}  // namespace
}  // namespace kiln::test
