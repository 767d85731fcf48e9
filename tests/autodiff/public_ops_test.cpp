// Walks every public op. The names come from the headers, so a new op fails here until public_ops.cpp says
// whether it has a gradient.
#include "autodiff/public_ops.hpp"

#include <filesystem>
#include <fstream>
#include <regex>
#include <set>

#include "autodiff/helpers.hpp"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

/// Adds the public functions of a header that return tensors, and such members of `Tensor`.
void add_declared_ops(const fs::path& header, std::set<std::string>& names) {
  static const std::regex function(
      R"(^(?![ /#]).*?(?:Tensor|ValuesAndIndices|RecurrenceResult).*? ([^ (]+)\(.*)");
  static const std::regex member(R"(^  (?:const )?Tensor&? (?!operator=)([^ (]+)\(.*)");
  std::ifstream file(header);
  bool is_internal = false;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("namespace detail") || line.starts_with("namespace kiln::detail"))
      is_internal = true;
    if (line.starts_with("}  // namespace")) is_internal = false;
    std::smatch match;
    if (!is_internal && (std::regex_match(line, match, function) || std::regex_match(line, match, member)))
      names.insert(match[1]);
  }
}

TEST(PublicOps, AreAllListed) {
  const fs::path folder = KILN_HEADERS "/tensor";
  if (!fs::exists(folder)) GTEST_SKIP() << "the tests were moved away from " << folder;
  std::set<std::string> declared;
  for (const fs::directory_entry& header : fs::directory_iterator(folder)) add_declared_ops(header, declared);

  std::set<std::string> listed(ops_without_real_inputs().begin(), ops_without_real_inputs().end());
  listed.insert("launch");  // It has a first derivative only, which tests/kernel checks.
  for (const OpCall& op : differentiable_ops()) listed.insert(op.name);
  for (const OpCall& op : ops_without_gradients()) listed.insert(op.name);
  for (const std::string& name : declared) EXPECT_TRUE(listed.contains(name)) << name << " is not listed";
  for (const std::string& name : listed) EXPECT_TRUE(declared.contains(name)) << name << " is not declared";
}

// Gradient rules are written once above the backends, so the CPU stands for all.
KILN_SUITE_ON(EveryOp, (std::vector<std::string>{"cpu", "cpu-nofusion"}));

std::vector<Tensor<>> inputs_of(const OpCall& op) {
  Rng rng(4);
  std::vector<Tensor<>> inputs;
  inputs.reserve(op.shapes.size());
  for (const Shape& shape : op.shapes) inputs.push_back(to_tensor(rng.array(shape, 0.1, 0.9), DType::f64));
  return inputs;
}

std::vector<Tensor<>> tracked(std::vector<Tensor<>> inputs) {
  for (Tensor<>& input : inputs) input = input.require_grad();
  return inputs;
}

std::vector<OpCall> all_differentiable_ops() {
  std::vector<OpCall> ops = differentiable_ops();
  ops.insert(ops.end(), differentiable_extras().begin(), differentiable_extras().end());
  return ops;
}

TEST_P(EveryOp, PassesAGradientToWhicheverInputIsTracked) {
  for (const OpCall& op : differentiable_ops()) {
    for (std::size_t i = 0; i < op.shapes.size(); ++i) {
      SCOPED_TRACE(op.name + ", input " + std::to_string(i));
      std::vector<Tensor<>> inputs = inputs_of(op);
      inputs[i] = inputs[i].require_grad();
      const Tensor<> result = op.call(inputs);
      EXPECT_TRUE(result.requires_grad() && sum(result).backward().contains(inputs[i]));
    }
  }
}

TEST_P(EveryOp, ThatIsListedAsNotDifferentiableIsNotTracked) {
  for (const OpCall& op : ops_without_gradients())
    EXPECT_FALSE(op.call(tracked(inputs_of(op))).requires_grad()) << op.name;
}

TEST_P(EveryOp, HasFirstAndSecondDerivativesUnderEitherStrategy) {
  const auto check_all = [](auto strategy) {
    const CheckpointingGuard guard(strategy);
    for (const OpCall& op : all_differentiable_ops()) {
      const std::vector<Tensor<>> inputs = tracked(inputs_of(op));
      constexpr GradcheckOptions options{.atol = 1e-6, .rtol = 1e-5, .fast_mode = true};
      EXPECT_EQ(error_from([&] { gradcheck(op.call, inputs, options); }), std::nullopt) << op.name;
      EXPECT_EQ(error_from([&] { gradgradcheck(op.call, inputs, options); }), std::nullopt) << op.name;
    }
  };
  check_all(checkpointing::KeepAll{});
  check_all(checkpointing::Balanced{});
}

/// Runs `check` on each op but those that transforms refuse: they draw, have a size that depends on the data,
/// edit the graph, change the device, or have no axis to spare.
void for_each_transformable_op(const auto& check) {
  const std::set<std::string> excluded{"dropout", "masked_select", "require_grad", "retain_grad",
                                       "to",      "avg_pool3d"};
  for (const OpCall& op : all_differentiable_ops()) {
    if (excluded.contains(op.name)) continue;
    SCOPED_TRACE(op.name);
    EXPECT_EQ(error_from([&] { check(op); }), std::nullopt);
  }
}

TEST_P(EveryOp, MapsOverWhicheverInputHasABatchAsALoopDoes) {
  for_each_transformable_op([](const OpCall& op) {
    for (std::size_t i = 0; i < op.shapes.size(); ++i) {
      const auto of_one = [&](const Tensor<>& x) {
        std::vector<Tensor<>> inputs = inputs_of(op);
        inputs[i] = x;
        return op.call(inputs);
      };
      const auto slope = grad([&](const Tensor<>& x) { return sum(sin(of_one(x))); });
      const Tensor<> first = inputs_of(op)[i];
      const Tensor<> second = 1 - first * 0.99;
      const Tensor<> batch = stack({first, second}, -1);
      EXPECT_TRUE(
          agrees(vmap(of_one, {.in_dims = {-1}})(batch), stack({of_one(first), of_one(second)}), 1e-9));
      EXPECT_TRUE(agrees(vmap(slope, {.in_dims = {-1}})(batch), stack({slope(first), slope(second)}), 1e-9));
    }
  });
}

TEST_P(EveryOp, HasAForwardDerivativeThatIsTheTransposeOfItsGradient) {
  for_each_transformable_op([](const OpCall& op) {
    const std::vector<Tensor<>> inputs = tracked(inputs_of(op));
    std::vector<Tensor<>> tangents = inputs_of(op);
    for (Tensor<>& tangent : tangents) tangent = cos(tangent * 9);
    const Gradients gradients = sum(sin(op.call(inputs))).backward();
    double wanted = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      wanted += sum(gradients[inputs[i]] * tangents[i]).item<double>();
    const auto [value, tangent] = jvp(op.call, inputs, tangents);
    EXPECT_NEAR(sum(cos(value) * tangent).item<double>(), wanted, 1e-7 * (1 + std::abs(wanted)));
  });
}

}  // namespace
}  // namespace kiln::test
