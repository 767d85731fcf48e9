#include <limits>
#include <numbers>

#include "io/onnx/load/passes.hpp"
#include "io/onnx/load/weights.hpp"
#include "onnx/builder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(OnnxPatterns, main_device_names());

using T = Tensor<>;

/// The ops that are left after loading.
Names ops_of(const GraphBuilder& graph) {
  using namespace detail::onnx;
  const ScratchFolder folder;
  ModelFile file(graph.save(folder));
  Lowered lowered = lower(file.model(), {});
  read_weights(file, lowered, host());
  optimize(lowered.program);
  Names names;
  for (const Node& node : lowered.program.graph.nodes) names.emplace_back(node.op->name);
  return names;
}

T wave(const Shape& shape, double step = 1) { return sin(arange(shape.numel()) * step).reshape(shape); }

TEST_P(OnnxPatterns, GeluIsFoundHoweverItIsBracketed) {
  const T x = 3 * wave({7});
  for (const bool by_tanh : {false, true}) {
    for (const int halved : {0, 1, 2}) {
      GraphBuilder g;
      g.input("x", {7});
      const std::string cubic =
          g.add("Add", {"x", g.add("Mul", {g.number(0.044715), g.add("Pow", {"x", g.number(3)})})});
      const std::string curve =
          by_tanh ? g.add("Tanh", {g.add("Mul", {cubic, g.add("Sqrt", {g.number(2 / std::numbers::pi)})})})
                  : g.add("Erf", {g.add("Div", {"x", g.number(std::numbers::sqrt2)})});
      const auto half = [&](int which, const std::string& value) {
        return which == halved ? g.add("Mul", {g.number(0.5), value}) : value;
      };
      g.output(half(2, g.add("Mul", {half(0, "x"), half(1, g.add("Add", {curve, g.number(1)}))})));
      EXPECT_EQ(ops_of(g), Names{"GELU"});
      EXPECT_TRUE(agrees(g.load()(x), gelu(x, by_tanh ? Approximate::tanh : Approximate::none), 1e-6));
    }
  }
}

TEST_P(OnnxPatterns, AFormulaThatOnlyResemblesGeluIsKept) {
  GraphBuilder g;
  const std::string gate =
      g.add("Add", {g.add("Erf", {g.add("Div", {g.input("x", {7}), g.number(1.4)})}), g.number(1)});
  g.output(g.add("Mul", {g.add("Mul", {"x", gate}), g.number(0.5)}));
  EXPECT_TRUE(agrees(g.load()(wave({7})), wave({7}) * (erf(wave({7}) / 1.4) + 1) / 2, 1e-6));
}

GraphBuilder spelled_norm(bool centres, std::int64_t axis, bool shows_deviation = false) {
  GraphBuilder g;
  std::string x = g.input("x", {4, 4});
  if (centres) x = g.add("Sub", {x, g.add("ReduceMean", {x, g.integers({axis})})});
  const std::string variance = g.add("ReduceMean", {g.add("Pow", {x, g.number(2)}), g.integers({axis})});
  const std::string root = g.add("Sqrt", {g.add("Add", {variance, g.number(0.25)})});
  const std::string y = centres ? g.add("Div", {x, root}) : g.add("Mul", {x, g.add("Reciprocal", {root})});
  g.add("Add", {g.add("Mul", {g.weight("w", wave({4})), y}), g.weight("b", wave({4}, 2))}, {"y"}, {});
  return shows_deviation ? g.output("y").output(root) : g.output("y");
}

TEST_P(OnnxPatterns, NormsAreFoundAndRightOnAnyAxis) {
  for (const bool centres : {false, true}) {
    for (const std::int64_t axis : {-1, 0}) {
      const T x = centres ? wave({4, 4}) - mean(wave({4, 4}), axis, true) : wave({4, 4});
      const T wanted = x * rsqrt(mean(x * x, axis, true) + 0.25) * wave({4}) + wave({4}, 2);
      EXPECT_EQ(ops_of(spelled_norm(centres, axis)), Names{"the norm"});
      for (const bool shows_deviation : {false, true})
        EXPECT_TRUE(
            agrees(spelled_norm(centres, axis, shows_deviation).load().run({{"x", wave({4, 4})}}).at("y"),
                   wanted, 1e-5));
    }
  }
}

/// Attention of "x" to itself, whose scale comes from its shape. `masking` takes the scores.
GraphBuilder spelled_attention(const auto& masking, int softmax_axis = -1) {
  GraphBuilder g;
  const std::string x = g.input("x", {2, 2, 16, 16});
  const std::string root =
      g.add("Sqrt", {g.add("Cast", {g.add("Shape", {x}, {{"start", -1}})}, {{"to", 1}})});
  const std::string merged =
      g.add("Transpose", {g.add("Reshape", {x, g.integers({-1, 16, 16})})}, {{"perm", Ints{0, 2, 1}}});
  const std::string scores =
      g.add("MatMul", {g.add("Div", {x, root}), g.add("Reshape", {merged, g.integers({2, 2, 16, 16})})});
  return g.output(g.add("MatMul", {g.add("Softmax", {masking(g, scores)}, {{"axis", softmax_axis}}), x}));
}

TEST_P(OnnxPatterns, AttentionIsFoundWithItsMasks) {
  constexpr double lowest = std::numeric_limits<float>::lowest();
  const T x = wave({2, 2, 16, 16});
  // The first query sees no key, so all keys count alike for it.
  const T is_visible = arange(16) < arange(16).unsqueeze(1);
  const T bias = wave({2, 1, 16}, 3);
  const auto masking = [&](GraphBuilder& g, const std::string& scores) {
    return g.add("Where",
                 {g.constant(is_visible), g.add("Add", {g.weight("bias", bias), scores}), g.number(lowest)});
  };
  for (const int axis : {-1, 2}) {
    const GraphBuilder g = spelled_attention(masking, axis);
    EXPECT_EQ(ops_of(g), (Names{"Shape", "Cast", "Sqrt", "the transpose", "attention"}));
    const T scores = where(is_visible, matmul(x, x.transpose(2, 3)) / 4 + bias, lowest);
    const io::OnnxModel<> model = g.load();
    const T wanted = matmul(softmax(scores, axis), x);
    EXPECT_TRUE(agrees(model(x), wanted, 1e-5));
    const Autocast autocast(DType::f16);
    EXPECT_TRUE(agrees(model(x).to(DType::f32), wanted, 1e-2));
  }
}

TEST_P(OnnxPatterns, AQueryWithoutKeysGivesZerosBehindPyTorchsGuard) {
  const T x = wave({1, 2, 16, 16});
  const T is_visible = arange(16) < arange(16).unsqueeze(1);
  GraphBuilder g;
  g.input("x", {1, 2, 16, 16});
  const std::string mask = g.add("Where", {g.input("visible", {16, 16}, DType::boolean), g.number(0),
                                           g.number(-std::numeric_limits<double>::infinity())});
  const std::string weights = g.add("Softmax", {g.add("Add", {g.add("MatMul", {"x", "x"}), mask})});
  g.output(g.add("MatMul", {g.add("Where", {g.add("IsNaN", {weights}), g.number(0), weights}), "x"}));
  EXPECT_EQ(ops_of(g), Names{"attention"});
  const T wanted =
      scaled_dot_product_attention(x, x.transpose(2, 3), x, {.attn_mask = is_visible, .scale = 1});
  EXPECT_TRUE(agrees(g.load()(x, is_visible), wanted, 1e-6));
}

TEST_P(OnnxPatterns, LayersShareABoolMask) {
  const T x = wave({1, 2, 16, 16});
  const T is_visible = arange(16) <= arange(16).unsqueeze(1);
  GraphBuilder g;
  std::string y = g.input("x", {1, 2, 16, 16});
  const std::string mask = g.add("Where", {g.input("visible", {16, 16}, DType::boolean), g.number(0),
                                           g.number(-std::numeric_limits<double>::infinity())});
  T wanted = x;
  for (int layer = 0; layer < 2; ++layer) {
    y = g.add("MatMul", {g.add("Softmax", {g.add("Add", {g.add("MatMul", {y, "x"}), mask})}), "x"});
    wanted =
        scaled_dot_product_attention(wanted, x.transpose(2, 3), x, {.attn_mask = is_visible, .scale = 1});
  }
  EXPECT_EQ(ops_of(g.output(y)), (Names{"Where", "attention", "attention"}));
  EXPECT_TRUE(agrees(g.load()(x, is_visible), wanted, 1e-5));
}

TEST_P(OnnxPatterns, TheAngleOfTheOriginIsZero) {
  GraphBuilder g;
  g.output(g.add("Atan", {g.add("Div", {g.input("y", {3}), g.input("x", {3})})}));
  EXPECT_TRUE(holds_about(g.load()(tensor({0.0, 1.0, 1.0}), tensor({0.0, 0.0, 1.0})),
                          {0, std::numbers::pi / 2, std::numbers::pi / 4}));
}

TEST_P(OnnxPatterns, ARepeatedNodeRunsOnce) {
  GraphBuilder g;
  g.output(g.add("Add", {g.add("Exp", {g.input("x", {2})}), g.add("Exp", {"x"})}));
  EXPECT_EQ(ops_of(g), (Names{"Exp", "Add"}));
  EXPECT_TRUE(holds(g.load()(zeros({2})), {2, 2}));
}

TEST_P(OnnxPatterns, AMaskThatWidensTheScoresFallsBack) {
  const T x = wave({2, 2, 16, 16});
  const T bias = wave({3, 1, 1, 1, 16});
  const GraphBuilder g = spelled_attention([&](GraphBuilder& own, const std::string& scores) {
    return own.add("Add", {scores, own.constant(bias)});
  });
  EXPECT_TRUE(agrees(g.load()(x), matmul(softmax(matmul(x, x.transpose(2, 3)) / 4 + bias, -1), x), 1e-5));
}

}  // namespace
}  // namespace kiln::test
