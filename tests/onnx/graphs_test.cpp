#include <algorithm>

#include "onnx/builder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(OnnxGraphs, main_device_names());

using T = Tensor<>;

TEST_P(OnnxGraphs, ArithmeticOnShapesLaunchesNothing) {
  GraphBuilder g;
  const std::string x = g.input("x", {-1, 6});
  const std::string size = g.add("ReduceProd", {g.add("Shape", {x})});
  const std::string root = g.add("Cast", {g.add("Sqrt", {g.add("Cast", {size}, {{"to", 1}})})}, {{"to", 7}});
  const io::OnnxModel<> model =
      g.output(g.add("Reshape", {x, g.add("Concat", {root, g.integers({-1})}, {{"axis", 0}})})).load();
  const T input = arange(144.0).reshape({24, 6});
  static_cast<void>(model(input));
  const std::int64_t before = settled_stats().kernels_launched;
  const T result = model(input);
  EXPECT_EQ(settled_stats().kernels_launched, before);
  EXPECT_EQ(result.shape(), (Shape{12, 12}));
  // A capture refuses any read from the device, also for a shape that is new.
  EXPECT_EQ(capture([&](const T& own) { return model(own); })(ones({6, 6})).shape(), (Shape{6, 6}));
}

TEST_P(OnnxGraphs, ALargeResultOfShapesIsMadeOnTheDevice) {
  GraphBuilder g;
  const std::string count = g.add("Squeeze", {g.add("Shape", {g.input("x", {-1})})});
  const std::string range = g.add("Range", {g.constant(tensor(0)), count, g.constant(tensor(1))});
  const io::OnnxModel<> model =
      g.output(g.add("Less", {range, g.add("Unsqueeze", {range, g.integers({1})})})).load();
  for (const std::int64_t size : {3, 100, 3, 100})
    EXPECT_TRUE(agrees(model(zeros({size})), arange(size) < arange(size).unsqueeze(1)));
}

TEST_P(OnnxGraphs, AMaskThatIsSpreadOverQueriesIsComputedForOneOfThem) {
  constexpr std::int64_t length = 1024;
  const T is_kept = arange(length) < 700;
  for (const bool expands : {true, false}) {
    GraphBuilder g;
    const std::string keys = g.input("kept", {length}, DType::boolean);
    const std::string spread = expands ? g.add("Expand", {keys, g.integers({length, length})})
                                       : g.add("And", {g.constant(ones({length, 1}) > 0), keys});
    const std::string hidden = g.add("Sub", {g.number(1), g.add("Cast", {spread}, {{"to", 1}})});
    const io::OnnxModel<> model =
        g.output(g.add("Where", {g.add("Not", {spread}), g.number(-9), hidden})).load();
    const std::int64_t before = settled_stats().bytes_in_use;
    const T mask = model(is_kept);
    EXPECT_LT(settled_stats().bytes_in_use - before, length * length);
    EXPECT_TRUE(agrees(mask, where(is_kept, 0.0, -9.0).expand({length, length})));
  }
}

TEST_P(OnnxGraphs, IfRunsOneBranchOnOuterValues) {
  GraphBuilder doubling;
  doubling.output(doubling.add("Mul", {"x", doubling.weight("w", tensor({2.0}))}));
  GraphBuilder keeping;
  keeping.output("x");
  GraphBuilder g;
  const std::string is_positive = g.add("Greater", {g.add("ReduceSum", {g.input("x", {2})}), g.number(0)});
  const io::OnnxModel<> model =
      g.output(g.add("If", {is_positive}, {{"then_branch", &doubling}, {"else_branch", &keeping}})).load();
  for (int run = 0; run < 2; ++run) {
    EXPECT_TRUE(holds(model(tensor({1.0, 2.0})), {2, 4}));
    EXPECT_TRUE(holds(model(tensor({1.0, -2.0})), {1, -2}));
  }
  EXPECT_TRUE(holds(sum(model(tensor({1.0, 2.0}))).backward()[nn::parameters(model).at(0)], {3}));
}

/// Multiplies a total by "x" while it is below 100, and collects the iterations' numbers.
GraphBuilder growing(bool has_condition) {
  GraphBuilder body;
  body.input("i", {}, DType::i64);
  body.input("going", {}, DType::boolean);
  const std::string next = body.add("Mul", {body.input("total", {}), "x"});
  body.output(has_condition ? body.add("Less", {next, body.number(100)}) : "going")
      .output(next)
      .output(body.add("Neg", {"i"}));
  GraphBuilder g;
  g.input("x", {});
  g.add("Loop", {g.input("count", {}, DType::i64), g.constant(tensor(true)), g.number(1)}, {"last", "steps"},
        {{"body", &body}});
  return g.output("last").output("steps");
}

TEST_P(OnnxGraphs, ALoopEndsAtItsCountOrItsCondition) {
  const io::OnnxModel<> model = growing(true).load();
  const auto run = [&](std::int64_t count) {
    return model.run({{"x", tensor(5.0)}, {"count", tensor(count)}});
  };
  EXPECT_TRUE(holds(run(2).at("last"), {25}));
  EXPECT_TRUE(holds(run(1'000'000'000).at("steps"), {0, -1, -2}));
  EXPECT_TRUE(holds(run(0).at("last"), {1}));
  EXPECT_EQ(run(0).at("steps").numel(), 0);
  EXPECT_ERROR("call `run`", model(tensor(5.0), tensor(2)));
}

TEST_P(OnnxGraphs, LoopsHaveALimit) {
  const StateDict<> endless{{"x", tensor(1.0)}, {"count", tensor(std::int64_t{1} << 40)}};
  EXPECT_ERROR("more than 100000 iterations", growing(false).load().run(endless));
  EXPECT_ERROR("more than 20 iterations", growing(true).load({.max_iterations = 20}).run(endless));
}

TEST_P(OnnxGraphs, ScanGoesAlongAnyAxisInEitherDirection) {
  GraphBuilder body;
  const std::string total = body.add("Add", {body.input("total", {2}), body.input("column", {2})});
  body.output(total).output(total);
  GraphBuilder g;
  g.add("Scan", {g.constant(zeros({2})), g.input("x", {2, 3})}, {"", "sums"},
        {{"body", &body},
         {"num_scan_inputs", 1},
         {"scan_input_axes", Ints{1}},
         {"scan_input_directions", Ints{1}},
         {"scan_output_axes", Ints{-1}}});
  EXPECT_TRUE(holds(g.output("sums").load()(arange(6.0).reshape({2, 3})), {2, 3, 3, 5, 9, 12}));
}

TEST_P(OnnxGraphs, FunctionsCallFunctionsWithTheirAttributes) {
  GraphBuilder inner;
  inner.output(inner.add("LeakyRelu", {inner.input("x", {})}, {{"alpha", GraphBuilder::Reference{"slope"}}}));
  GraphBuilder outer;
  const std::string once =
      outer.add("local.Inner", {outer.input("x", {})}, {{"slope", GraphBuilder::Reference{"first"}}});
  outer.output(outer.add("local.Inner", {once}, {{"slope", 0.5}}));
  GraphBuilder g;
  g.define("Inner", inner);
  g.define("Outer", outer);
  g.output(g.add("local.Outer", {g.input("x", {2})}, {{"first", 0.25}}));
  EXPECT_TRUE(holds(g.load()(tensor({-16.0, 3.0})), {-2, 3}));
}

TEST_P(OnnxGraphs, SequencesPassWithinAModel) {
  GraphBuilder g;
  const std::string parts = g.add("SplitToSequence", {g.input("x", {5}), g.constant(tensor(2))});
  const std::string last = g.add("SequenceAt", {parts, g.constant(tensor(-1))});
  g.output(g.add("ConcatFromSequence", {g.add("SequenceInsert", {parts, last, g.constant(tensor(0))})},
                 {{"axis", 0}}));
  EXPECT_TRUE(holds(g.load()(arange(5.0)), {4, 0, 1, 2, 3, 4}));
}

TEST_P(OnnxGraphs, NodesMayComeInAnyOrder) {
  GraphBuilder g;
  g.output(g.add("Sub", {g.add("Neg", {g.input("x", {1})}), g.number(1)}));
  std::ranges::reverse(g.nodes);
  EXPECT_TRUE(holds(g.load()(tensor({2.0})), {-3}));
}

TEST_P(OnnxGraphs, OpsFollowOnnxWherePyTorchDiffers) {
  const auto apply = [](const std::string& op, const T& x, const std::vector<T>& others,
                        const GraphBuilder::Attributes& attributes = {}, std::int64_t opset = 18) {
    GraphBuilder g;
    Names inputs{g.input("x", Ints(x.shape().rank(), -1), x.dtype())};
    for (const T& other : others) inputs.push_back(other.defined() ? g.constant(other) : "");
    return g.output(g.add(op, inputs, attributes)).load({}, opset)(x);
  };
  const T line = arange(4.0).reshape({1, 1, 4});
  EXPECT_TRUE(holds(apply("Div", tensor({-7, 7}), {tensor(2)}), {-3, 3}));
  EXPECT_TRUE(holds(apply("Gather", arange(4.0), {tensor({-1, 0})}), {3, 0}));
  EXPECT_TRUE(
      holds(apply("Slice", arange(6.0), {tensor({-1}), tensor({-100}), {}, tensor({-2})}), {5, 3, 1}));
  EXPECT_TRUE(
      holds(apply("Pad", arange(3.0), {tensor({4, 0})}, {{"mode", "reflect"}}), {0, 1, 2, 1, 0, 1, 2}));
  EXPECT_TRUE(holds_about(apply("Softmax", zeros({1, 2, 2}), {}, {}, 11), {0.25, 0.25, 0.25, 0.25}));
  EXPECT_TRUE(
      holds(apply("MaxPool", -line, {}, {{"kernel_shape", Ints{2}}, {"pads", Ints{0, 1}}}), {0, -1, -2, -3}));
  EXPECT_TRUE(
      holds_about(apply("AveragePool", line, {}, {{"kernel_shape", Ints{2}}, {"auto_pad", "SAME_LOWER"}}),
                  {0, 0.5, 1.5, 2.5}));
  EXPECT_TRUE(holds(apply("ConvTranspose", line, {ones({1, 1, 2})}, {{"pads", Ints{0, 2}}}), {0, 1, 3}));
  EXPECT_TRUE(holds(apply("Resize", line, {{}, {}, tensor({1, 1, 2})}), {0, 2}));
  EXPECT_TRUE(holds(apply("MatMulInteger", full({1, 1001}, 255, {.dtype = DType::u8}),
                          {full({1001, 1}, 127, {.dtype = DType::i8})}),
                    {255.0 * 127 * 1001}));
  EXPECT_TRUE(
      holds(apply("Resize", line, {{}, tensor({1.0, 1.0, 1.2})}, {{"mode", "linear"}}), {0, 1, 2, 3}));
  EXPECT_ERROR("-5", apply("Gather", arange(4.0), {tensor({-5})}).to_vector<float>());
}

TEST_P(OnnxGraphs, ABlockQuantizedWeightIsUnpackedFromItsLowestBits) {
  const T zero_points = tensor({1, 9, 4, 15, 0, 6}).reshape({3, 2});
  const auto packed = [](const T& nibbles) {
    const T pairs = nibbles.unflatten(-1, {-1, 2});
    return (pairs.select(-1, 0) + 16 * pairs.select(-1, 1)).to(DType::u8);
  };
  const T scales = cos(arange(6.0)).reshape({3, 2});
  // Blocks of 32 are read as words. Two blocks hold the numbers of each column, and some padding.
  for (const auto& [block, zeros] :
       {std::pair{16, packed(zero_points)}, {32, packed(zero_points)}, {32, zero_points * 1.0}}) {
    const int depth = block + 4;
    const T integers = remainder(arange(6 * block) * 7 + 3, 13).reshape({3, 2, block});
    GraphBuilder g;
    const Names inputs{g.input("x", {2, -1, depth}), g.weight("b", packed(integers)), g.weight("s", scales),
                       g.weight("z", zeros)};
    g.output(g.add("com.microsoft.MatMulNBits", inputs, {{"K", depth}, {"N", 3}, {"block_size", block}}));
    const T weight = ((integers - zero_points.unsqueeze(2)) * scales.unsqueeze(2)).flatten(1);
    const T x = sin(arange(10 * depth) * 1.0).reshape({2, 5, depth});
    EXPECT_TRUE(agrees(g.load()(x), linear(x, weight.slice(1, 0, depth)), 1e-5));
  }
}

TEST_P(OnnxGraphs, AShortSampleEndsItsOwnRecurrence) {
  const auto run = [](const T& x, const T& lengths) {
    GraphBuilder g;
    const Names inputs{g.input("x", {-1, -1, 2}), g.weight("w", sin(arange(48.0)).reshape({2, 12, 2})),
                       g.weight("r", cos(arange(72.0)).reshape({2, 12, 3})), "",
                       lengths.defined() ? g.constant(lengths) : ""};
    g.add("LSTM", inputs, {"y", "h"}, {{"direction", "bidirectional"}});
    return g.output("y").output("h").load().run({{"x", x}});
  };
  const T x = sin(arange(16.0) * 2).reshape({4, 2, 2});
  const StateDict<> ragged = run(x, tensor({2, 4}, {.dtype = DType::i32}));
  const StateDict<> alone = run(x[{Slice{0, 2}, Slice{0, 1}}], {});
  EXPECT_TRUE(agrees(ragged.at("h")[{{}, Slice{0, 1}}], alone.at("h"), 1e-5));
  EXPECT_TRUE(agrees(ragged.at("y")[{{}, {}, Slice{0, 1}}], cat({alone.at("y"), zeros({2, 2, 1, 3})}), 1e-5));
}

}  // namespace
}  // namespace kiln::test
