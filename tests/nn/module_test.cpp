#include <algorithm>
#include <cmath>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Modules);

using T = Tensor<>;

struct Scale {
  nn::Parameter<> gain{tensor({1.0, 2.0})};
  nn::Buffer<> calls{tensor(0)};
  KILN_MODULE(gain, calls);
};

struct Tree {
  std::vector<Tree> children;
  std::optional<Scale> scale;
  std::vector<nn::Parameter<>> extras;
  KILN_MODULE(children, scale, extras);
};

struct Pair {
  Scale first, second;
  KILN_MODULE(first, second);
};

TEST_P(Modules, NameTheirFieldsThroughVectorsAndOptionals) {
  Tree tree;
  tree.children.resize(2);
  tree.children[1].scale.emplace();
  tree.extras.emplace_back(tensor(1.0));

  std::vector<std::string> names;
  for (const auto& [name, value] : nn::state_dict(tree)) {
    names.push_back(name);
    EXPECT_FALSE(value.requires_grad());
  }
  EXPECT_EQ(names, (std::vector<std::string>{"children.1.scale.calls", "children.1.scale.gain", "extras.0"}));
  EXPECT_TRUE(nn::parameters(tree) ==
              (std::vector{tree.children[1].scale->gain.cell(), tree.extras[0].cell()}));
}

TEST_P(Modules, ACopyIsASnapshotWithLeavesOfItsOwn) {
  Scale model;
  const Scale best = model;
  model.gain.set(tensor({5.0, 6.0}));
  EXPECT_TRUE(holds(best.gain.value(), {1, 2}));

  const Gradients gradients = sum(model.gain.value() * best.gain.value()).backward();
  EXPECT_TRUE(holds(gradients[model.gain], {1, 2}));
  EXPECT_TRUE(holds(gradients[best.gain], {5, 6}));
}

TEST_P(Modules, AssigningMovingAndGrowingKeepTheCells) {
  std::vector<nn::Linear<>> layers{nn::Linear<>(1, 1)};
  const Cell<> cell = layers[0].weight.cell();
  const nn::Linear<> other(1, 1);
  layers[0] = other;
  EXPECT_TRUE(layers[0].weight.cell() == cell);
  EXPECT_EQ(cell.value().item<float>(), other.weight.value().item<float>());

  layers.reserve(100);
  const nn::Linear<> moved = std::move(layers[0]);
  EXPECT_TRUE(moved.weight.cell() == cell);
}

TEST_P(Modules, TiedParametersAreListedOnceAndShareTheirGradient) {
  Pair pair;
  pair.second.gain.tie(pair.first.gain);
  EXPECT_EQ(nn::parameters(pair).size(), 1U);
  EXPECT_EQ(nn::state_dict(pair).size(), 4U);
  const Gradients gradients = sum(pair.first.gain.value() * pair.second.gain.value()).backward();
  EXPECT_TRUE(holds(gradients[pair.second.gain], {2, 4}));
}

TEST_P(Modules, SetKeepsNoHistoryAndSpoilsNoGraph) {
  Scale model;
  const T source = tensor({3.0, 4.0}).require_grad();
  const T loss = sum(square(model.gain.value()));
  model.gain.set(source * 1);
  model.calls.set(source * 1);
  EXPECT_FALSE(model.calls.value().requires_grad());
  EXPECT_TRUE(holds(loss.backward()[model.gain], {2, 4}));
  EXPECT_FALSE(sum(model.gain.value()).backward().contains(source));
}

TEST_P(Modules, AParameterMadeUnderNoGradStillLearns) {
  const T source = tensor({3.0}).require_grad();
  std::optional<nn::Parameter<>> parameter;
  {
    const NoGrad no_grad;
    parameter.emplace(source);
    parameter->set(parameter->value() * 2);
  }
  const Gradients gradients = square(parameter->value()).backward();
  EXPECT_TRUE(holds(gradients[*parameter], {12}));
  EXPECT_FALSE(gradients.contains(source));
}

void expect_uniform_within(const T& values, double bound) {
  const std::vector<double> all = values.to_vector<double>();
  const auto [least, most] = std::ranges::minmax(all);
  EXPECT_NEAR(least, -0.95 * bound, 0.0501 * bound);
  EXPECT_NEAR(most, 0.95 * bound, 0.0501 * bound);
}

TEST_P(Modules, LayersStartAsInPyTorch) {
  manual_seed(0);
  const nn::Linear<> linear(16, 200);
  EXPECT_EQ(linear.weight.value().shape(), Shape(200, 16));
  expect_uniform_within(linear.weight.value(), 0.25);
  expect_uniform_within(linear.bias->value(), 0.25);

  const nn::Conv2d<> conv(12, 200, {2, 3}, {.groups = 2, .dtype = DType::f64});
  EXPECT_EQ(conv.weight.value().shape(), Shape(200, 6, 2, 3));
  EXPECT_EQ(conv.bias->value().dtype(), DType::f64);
  expect_uniform_within(conv.weight.value(), 1 / 6.0);
  expect_uniform_within(conv.bias->value(), 1 / 6.0);
  EXPECT_EQ(nn::parameters(nn::Linear<>(2, 2, {.bias = false})).size(), 1U);
}

TEST_P(Modules, LayersPassTheirOptionsOn) {
  nn::Conv1d<> conv(1, 1, 2, {.stride = 2, .padding = 1, .dilation = 2});
  conv.weight.set(tensor({{{1.0, 10.0}}}));
  conv.bias->set(tensor({0.5}));
  EXPECT_TRUE(holds(conv(tensor({{1.0, 2.0, 3.0, 4.0}})), {20.5, 42.5}));
}

TEST_P(Modules, RefuseBadArguments) {
  EXPECT_ERROR("Linear: sizes must not be negative", nn::Linear<>(-1, 2));
  EXPECT_ERROR("Linear: expected a floating dtype, got i32", nn::Linear<>(1, 2, {.dtype = DType::i32}));
  EXPECT_ERROR("Conv2d: cannot divide 3 input and 4 output channels", nn::Conv2d<>(3, 4, 1, {.groups = 2}));
  EXPECT_ERROR("Conv3d: expected a kernel size from 1", nn::Conv3d<>(1, 1, 0));
  EXPECT_ERROR("Conv2d: sizes must not be negative", nn::Conv2d<>(1, -1, 3));
  EXPECT_ERROR("Conv2d: same padding needs a stride of 1", nn::Conv2d<>(1, 1, 3, {2, Padding::same()}));
  EXPECT_ERROR("only floating tensors have gradients", nn::Parameter<>(tensor(1)));
  Scale model;
  EXPECT_ERROR("set: only floating tensors have gradients", model.gain.set(tensor(1)));
  EXPECT_ERROR("undefined", model.gain.set({}));
  EXPECT_TRUE(holds(model.gain.value(), {1, 2}));
}

struct TinyCnn {
  nn::Conv2d<> conv{1, 4, 3, {.padding = 1}};
  nn::Linear<> out{4 * 3 * 3, 2};
  KILN_MODULE(conv, out);

  T operator()(const T& images) const { return out(max_pool2d(relu(conv(images)), 2).flatten(1)); }
};

/// Noisy images with one line, which is horizontal in the even ones and vertical in the odd ones.
T lines(std::int64_t count, Rng& rng) {
  Array images = rng.array({count, 1, 6, 6}, -0.2, 0.2);
  for (std::int64_t n = 0; n < count; ++n) {
    const std::int64_t place = rng.integer(0, 5);
    for (std::int64_t i = 0; i < 6; ++i)
      images[n % 2 == 0 ? Index{n, 0, place, i} : Index{n, 0, i, place}] += 1;
  }
  return to_tensor(images);
}

TEST_P(Modules, ATinyCnnLearnsInConstantMemory) {
  manual_seed(0);
  Rng rng(1);
  const TinyCnn model;
  optim::AdamW optimizer(nn::parameters(model), {.lr = 0.03});
  const T labels = arange(16) & 1;
  std::int64_t early_bytes = 0;
  for (int step = 0; step < 60; ++step) {
    optimizer.step(cross_entropy(model(lines(16, rng)), labels).backward());
    if (step == 5) early_bytes = settled_stats().bytes_in_use;
  }
  EXPECT_EQ(settled_stats().bytes_in_use, early_bytes);
  EXPECT_TRUE(all(argmax(model(lines(16, rng)), 1) == labels).item<bool>());
}

TEST_P(Modules, AMovedFromLayerSharesNothingWithWhereItWent) {
  std::vector<nn::Linear<>> layers{{1, 1}, {1, 1}};
  const std::vector<nn::Linear<>> inserted{{1, 1}};
  layers.reserve(3);
  const auto weight_of = [](const nn::Linear<>& layer) { return layer.weight.value().to_vector<double>(); };
  const std::vector<double> first = weight_of(layers[0]);
  layers.insert(layers.begin(), inserted.begin(), inserted.end());
  EXPECT_EQ(weight_of(layers[0]), weight_of(inserted[0]));
  EXPECT_EQ(weight_of(layers[1]), first);
  EXPECT_FALSE(layers[0].weight.cell() == layers[1].weight.cell());
}

TEST_P(Modules, AnOptimizerWhoseModelIsGoneSaysSo) {
  std::optional<nn::Linear<>> model(std::in_place, 1, 1);
  optim::Sgd optimizer(nn::parameters(*model));
  model.emplace(1, 1);
  EXPECT_ERROR("needs a new optimizer", optimizer.step(sum((*model)(ones({1}))).backward()));
}

}  // namespace
}  // namespace kiln::test
