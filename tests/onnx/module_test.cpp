#include <thread>

#include "onnx/builder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(OnnxModule, main_device_names());

using T = Tensor<>;

/// A linear layer, batch norm and dropout as PyTorch exports them for training, and then a reshape by the
/// batch.
GraphBuilder network(bool is_training) {
  GraphBuilder g;
  const std::string x = g.input("x", {-1, 4});
  std::string y = g.add("MatMul", {x, g.weight("fc.weight", sin(arange(24.0)).reshape({4, 6}))});
  y = g.add("Add", {g.weight("fc.bias", cos(arange(6.0))), y});
  y = g.add("BatchNormalization",
            {y, g.weight("bn.weight", full({6}, 2.0)), g.weight("bn.bias", zeros({6})),
             g.weight("bn.running_mean", zeros({6})), g.weight("bn.running_var", ones({6}))},
            {{"training_mode", is_training ? 1 : 0}, {"momentum", 0.75}, {"epsilon", 0.0}});
  y = g.add("Mul", {y, g.weight("onnx::Mul_7", tensor(0.5))});
  const std::string batch = g.add("Shape", {x}, {{"end", 1}});
  g.add("Reshape", {y, g.add("Concat", {batch, g.integers({2, 3})}, {{"axis", 0}})}, {"y"}, {});
  return g.output("y");
}

T rows(std::int64_t count) { return sin(arange(4.0 * static_cast<double>(count)) * 3).reshape({count, 4}); }

T by_hand(const T& x) {
  return (matmul(x, sin(arange(24.0)).reshape({4, 6})) + cos(arange(6.0))).reshape({-1, 2, 3});
}

Names keys_of(const auto& map) {
  Names keys;
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

TEST_P(OnnxModule, WeightsAreParametersAndStatisticsBuffers) {
  const io::OnnxModel<> model = network(false).load();
  EXPECT_EQ(keys_of(nn::named_parameters(model)), (Names{"bn.bias", "bn.weight", "fc.bias", "fc.weight"}));
  EXPECT_EQ(keys_of(nn::state_dict(model)),
            (Names{"bn.bias", "bn.running_mean", "bn.running_var", "bn.weight", "fc.bias", "fc.weight"}));
  EXPECT_EQ(to_string(model.inputs().at(0)), "f32 [n, 4]");
}

TEST_P(OnnxModule, AScalarIsAParameterOnlyUnderANameThatTheUserGave) {
  GraphBuilder g;
  const std::string scaled = g.add("Mul", {g.input("x", {2}), g.weight("head.temperature", tensor(3.0))});
  g.output(g.add(
      "Add", {g.add("Pow", {scaled, g.weight("two", tensor(2.0))}), g.weight("model/add/y:0", tensor(1.0))}));
  const io::OnnxModel<> model = g.load();
  EXPECT_EQ(keys_of(nn::state_dict(model)), Names{"head.temperature"});
  EXPECT_TRUE(holds(model(tensor({1.0, 2.0})), {10, 37}));
}

TEST_P(OnnxModule, WeightsThatPyTorchStoredOnceTrainApart) {
  GraphBuilder g;
  g.producer = "pytorch";
  g.add("Identity", {g.weight("a", ones({2}))}, {"b"}, {});
  g.output(g.add("Add", {g.add("Mul", {g.input("x", {2}), "a"}), "b"}));
  const io::OnnxModel<> model = g.load();
  optim::Sgd(nn::parameters(model), {.lr = 1}).step(sum(model(tensor({2.0, 3.0}))).backward());
  EXPECT_TRUE(holds(nn::state_dict(model).at("a"), {-1, -2}));
  EXPECT_TRUE(holds(nn::state_dict(model).at("b"), {0, 0}));
}

TEST_P(OnnxModule, FollowsItsInputsShapesBackAndForth) {
  const io::OnnxModel<> model = network(false).load();
  for (const std::int64_t count : {3, 3, 5, 0, 3})
    EXPECT_TRUE(agrees(model(rows(count)), by_hand(rows(count)), 1e-5));
}

TEST_P(OnnxModule, ACopyHasWeightsOfItsOwn) {
  const io::OnnxModel<> model = network(false).load();
  io::OnnxModel<> copy = nn::clone(model);
  nn::load_state_dict(copy, StateDict<>{{"bn.weight", full({6}, 4.0)}}, {.strict = false});
  EXPECT_TRUE(agrees(copy(rows(2)), 2 * by_hand(rows(2)), 1e-5));
  EXPECT_TRUE(agrees(model(rows(2)), by_hand(rows(2)), 1e-5));
}

TEST_P(OnnxModule, TrainingUpdatesTheStatisticsAndEvaluationUsesThem) {
  io::OnnxModel<> model = network(true).load();
  const T hidden = by_hand(rows(5)).flatten(1);
  const T variance = mean(square(hidden - mean(hidden, 0)), 0);
  EXPECT_TRUE(agrees(model(rows(5)).flatten(1), (hidden - mean(hidden, 0)) / sqrt(variance), 1e-4));
  nn::eval(model);
  for (int run = 0; run < 2; ++run)
    EXPECT_TRUE(
        agrees(model(rows(5)).flatten(1), (hidden - mean(hidden, 0) / 4) / sqrt(0.75 + variance / 4), 1e-4));
}

TEST_P(OnnxModule, TrainsAlikeCapturedOrNot) {
  const auto losses = [](bool is_captured) {
    const io::OnnxModel<> model = network(false).load();
    optim::Sgd optimizer(nn::parameters(model), {.lr = 0.05});
    const auto step = [&](const T& x) {
      T loss = mean(square(model(x)));
      optimizer.step(loss.backward());
      return loss;
    };
    auto captured = capture(step);
    std::vector<T> all(6);
    for (T& loss : all) loss = (is_captured ? captured(rows(3)) : step(rows(3))).detach();
    return stack(all);
  };
  const T plain = losses(false);
  EXPECT_LT(plain[5].item<float>(), plain[0].item<float>());
  EXPECT_TRUE(agrees(losses(true), plain, 1e-5));
}

TEST_P(OnnxModule, RunsInHalfTypesAndQuantized) {
  const T wanted = by_hand(rows(3));
  io::OnnxModel<> model = network(false).load();
  {
    const Autocast autocast(DType::f16);
    EXPECT_TRUE(agrees(model(rows(3)), wanted.to(DType::f16), 1e-2));
  }
  io::OnnxModel<> half = model;
  nn::to(half, DType::bf16);
  for (const DType given : {DType::f32, DType::bf16})
    EXPECT_TRUE(agrees(half(rows(3).to(given)), wanted.to(DType::bf16), 5e-2));
  nn::quantize(model);
  EXPECT_TRUE(is_quantized(nn::state_dict(model).at("fc.weight")));
  EXPECT_TRUE(agrees(model(rows(3)), wanted, 2e-2));
}

TEST_P(OnnxModule, GroupsLieAlongTheAxisThatAProductSumsOver) {
  // Each output's weights are equal, so only groups within one output can hold them exactly.
  const T weight = exp2(arange(32.0) - 16).expand({32, 32});
  GraphBuilder g;
  g.output(g.add("MatMul", {g.input("x", {1, 32}), g.weight("w", weight)}));
  io::OnnxModel<> model = g.load();
  nn::quantize(model, {.bits = 8});
  EXPECT_TRUE(is_quantized(nn::state_dict(model).at("w")));
  EXPECT_TRUE(agrees(model(ones({1, 32})) / weight[0], full({1, 32}, 32.0), 1e-5));
}

TEST_P(OnnxModule, AutocastLeavesTheAnglesOfARotaryEmbeddingExact) {
  GraphBuilder g;
  const std::string positions = g.input("positions", {1, 1});
  g.output(g.add("MatMul", {g.constant(tensor({{0.5}})), positions}))
      .output(g.add("Einsum", {positions, positions}, {{"equation", "ij,ij->ij"}}));
  const Autocast autocast;
  for (const auto& [name, angles] : g.load().run({{"positions", tensor({{2001.0}})}}))
    EXPECT_TRUE(holds(angles, {1000.5}) || holds(angles, {2001.0 * 2001}));
}

TEST_P(OnnxModule, ALargeWeightIsLoadedInLittleMoreThanItsOwnMemory) {
  constexpr std::int64_t count = 20'000'003;
  GraphBuilder g;
  const T weight = arange(count, {.dtype = DType::i32, .device = Device("cpu-nofusion")});
  g.output(g.add("Gather", {g.weight("w", weight), g.input("at", {3}, DType::i64)}));
  const ScratchFolder folder;
  const std::filesystem::path path = g.save(folder);
  release_unused_memory(device());
  set_memory_limit(device(), settled_stats().bytes_reserved + 6 * count + (32 << 20));
  std::optional<io::OnnxModel<>> model;
  EXPECT_NO_THROW(model.emplace(path));
  set_memory_limit(device(), std::nullopt);
  EXPECT_TRUE(holds(model.value()(tensor({1, 4'194'304, -1})), {1, 4'194'304, count - 1}));
}

TEST_P(OnnxModule, MovesBetweenDevicesWithItsConstants) {
  GraphBuilder g;
  const std::string large = g.add("Mul", {g.constant(arange(5000.0)), g.input("x", {1})});
  g.output(g.add("Add", {g.add("Add", {g.add("Slice", {large, g.integers({-2}), g.integers({5000})}),
                                       g.weight("w", ones({2}))}),
                         g.constant(tensor({1.0, 2.0}))}));
  const Device first("cpu-nofusion");
  io::OnnxModel<> model = g.load({.device = first});
  EXPECT_TRUE(holds(model(ones({1}, {.device = first})), {5000, 5002}));
  nn::to(model, device());
  EXPECT_TRUE(holds(model(ones({1})), {5000, 5002}));
  if (device() == first) return;
  EXPECT_ERROR("the input 'x' is on cpu-nofusion", model(ones({1}, {.device = first})));
}

TEST_P(OnnxModule, SeveralThreadsRunItAtOnce) {
  const io::OnnxModel<> model = network(false).load();
  std::vector<std::jthread> threads;
  for (const std::int64_t count : {1, 2, 3}) {
    threads.emplace_back([&, count, own = device()] {
      const DeviceGuard guard(own);
      for (int i = 0; i < 10; ++i) EXPECT_TRUE(agrees(model(rows(count)), by_hand(rows(count)), 1e-5));
    });
  }
}

TEST_P(OnnxModule, AWrongInputIsRefusedByName) {
  const io::OnnxModel<> model = network(false).load();
  EXPECT_ERROR("expected f32 [n, 4] as the input 'x', got f32 [3, 5]", model(zeros({3, 5})));
  EXPECT_ERROR("as the input 'x', got i64 [3, 4]", model(zeros({3, 4}, {.dtype = DType::i64})));
  EXPECT_ERROR("expected the inputs 'x', got 2", model(rows(1), rows(1)));
  EXPECT_ERROR("the input 'x', f32 [n, 4], is missing", model.run({}));
  EXPECT_ERROR("there is no input 'z'; the inputs are 'x'", model.run({{"x", rows(1)}, {"z", rows(1)}}));
  EXPECT_TRUE(agrees(model.run({{"x", rows(1)}}).at("y"), by_hand(rows(1)), 1e-5));
}

TEST_P(OnnxModule, AFailedRunNamesItsNodeAndLeavesTheModelWorking) {
  GraphBuilder g;
  g.add("Reshape", {g.input("x", {-1}), g.integers({2, 2})}, {"square"}, {});
  const io::OnnxModel<> model = g.output("square").load();
  EXPECT_ERROR("Reshape 'square'", model(ones({3})));
  EXPECT_EQ(model(ones({4})).shape(), (Shape{2, 2}));
}

TEST_P(OnnxModule, MissingOpsAreListedTogetherAndCanBeSupplied) {
  GraphBuilder branch;
  branch.output(branch.add("Unheard", {"x"}));
  GraphBuilder g;
  const std::string scaled = g.add("com.example.Scale", {g.input("x", {2}), ""}, {{"factor", 3.0}});
  g.output(g.add("Add", {scaled, g.add("If", {g.constant(tensor(true))},
                                       {{"then_branch", &branch}, {"else_branch", &branch}})}));
  EXPECT_ERROR("Unheard, com.example.Scale", g.load());
  EXPECT_EQ(io::inspect_onnx(g.save(ScratchFolder())).missing_ops, (Names{"Unheard", "com.example.Scale"}));

  io::OnnxOptions<> options;
  options.ops["Unheard"] = [](const io::OnnxNode<>& node) {
    return std::vector{node.input(0) + node.attribute<std::int64_t>("shift", 10)};
  };
  options.ops["com.example.Scale"] = [](const io::OnnxNode<>& node) {
    EXPECT_FALSE(node.input(1).defined());
    EXPECT_ERROR("the attribute factor has the wrong type", node.attribute<std::string>("factor"));
    return std::vector{node.input(0) * node.attribute<double>("factor")};
  };
  EXPECT_TRUE(holds(g.load(options)(tensor({1.0, 2.0})), {14, 18}));
}

TEST_P(OnnxModule, AQuantizeDequantizePairPassesGradientsExceptWhereItSaturates) {
  GraphBuilder g;
  const std::string scale = g.weight("scale", tensor(0.5));
  const std::string zero = g.weight("zero", tensor(1, {.dtype = DType::i8}));
  g.output(
      g.add("DequantizeLinear", {g.add("QuantizeLinear", {g.input("x", {3}), scale, zero}), scale, zero}));
  const io::OnnxModel<> model = g.load();
  const T x = tensor({0.7, -1.25, 100.0}).require_grad();
  EXPECT_TRUE(holds(model(x), {0.5, -1, 63}));
  EXPECT_TRUE(holds(sum(model(x)).backward()[x], {1, 1, 0}));
  EXPECT_TRUE(nn::parameters(model).empty());
}

}  // namespace
}  // namespace kiln::test
