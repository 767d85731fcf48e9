#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Matmul);

Shape batch_of(const Shape& shape) { return without_axes(shape, {shape.rank() - 2, shape.rank() - 1}); }

Array product(Array a, Array b) {
  const bool is_row = a.shape.rank() == 1;
  const bool is_column = b.shape.rank() == 1;
  if (is_row) a.shape = {1, a.shape[0]};
  if (is_column) b.shape.push_back(1);
  Shape shape = broadcast(batch_of(a.shape), batch_of(b.shape));
  shape.push_back(a.shape[-2]);
  shape.push_back(b.shape[-1]);

  Array result = Array::filled(shape);
  const std::int64_t depth = a.shape[-1];
  const std::int64_t columns = shape[-1];
  for (const Index& at : Indices(shape)) {
    const std::size_t row = a.position(with(at, -1, 0));
    const std::size_t column = b.position(with(at, -2, 0));
    double& element = result[at];
    for (std::int64_t k = 0; k < depth; ++k) element += a.values[row + k] * b.values[column + k * columns];
  }
  result.shape = without_axes(shape, {is_row ? shape.rank() - 2 : -1, is_column ? shape.rank() - 1 : -1});
  return result;
}

Case matmul_case(const Shape& left, const Shape& right) {
  return {"matmul",
          {{left}, {right}},
          [](Operands& x) { return matmul(x[0], x[1]); },
          [](const Arrays& x) { return product(x[0], x[1]); },
          Takes::numbers};
}

Array transposed(const Array& matrix) {
  Array result = Array::filled({matrix.shape[1], matrix.shape[0]});
  for (const Index& at : Indices(matrix.shape)) result[{at[1], at[0]}] = matrix[at];
  return result;
}

Case linear_case(std::vector<Input> inputs) {
  const auto reference = [](const Arrays& x) {
    const Array y = product(x[0], transposed(x[1]));
    return x.size() == 2 ? y : zip(y, x[2], [](double a, double b) { return a + b; });
  };
  return {"linear", std::move(inputs), [](Operands& x) { return linear(x[0], x[1], x[2]); }, reference};
}

TEST_P(Matmul, EveryDtypeAndPlacement) {
  check({matmul_case({5, 7}, {7, 3}), matmul_case({16, 24}, {24, 32}), matmul_case({3, 4, 8}, {3, 8, 5}),
         linear_case({{{6, 8}}, {{5, 8}}, {{5}}})});
}

TEST_P(Matmul, VectorsBatchesAndBroadcasts) {
  check(
      {matmul_case({7}, {7}), matmul_case({7}, {7, 3}), matmul_case({5, 7}, {7}), matmul_case({2, 5, 7}, {7}),
       matmul_case({7}, {2, 7, 3}), matmul_case({2, 3, 5, 7}, {7, 3}), matmul_case({5, 7}, {2, 3, 7, 3}),
       matmul_case({2, 1, 5, 7}, {3, 7, 4}), matmul_case({1, 1}, {1, 1}), matmul_case({9, 1}, {1, 9}),
       matmul_case({2, 1, 6}, {2, 6, 1}), linear_case({{{8}}, {{5, 8}}, {{5}}}),
       linear_case({{{2, 3, 8}}, {{5, 8}}}), linear_case({{{2, 3, 8}}, {{1, 8}}, {{}}})},
      Effort::sample);
}

TEST_P(Matmul, BatchAxesOfOneOperandJoinItsMatrices) {
  check({matmul_case({2, 3, 5, 7}, {3, 7, 4}), matmul_case({4, 1, 5, 7}, {1, 3, 7, 2}),
         matmul_case({2, 3, 1, 6, 4}, {2, 1, 3, 4, 2}), matmul_case({3, 2, 1, 4}, {2, 4, 1})},
        Effort::sample);
}

TEST_P(Matmul, ZeroSizes) {
  check({matmul_case({0, 3}, {3, 2}), matmul_case({2, 0}, {0, 3}), matmul_case({2, 3}, {3, 0}),
         matmul_case({0}, {0}), matmul_case({0, 2, 3}, {1, 3, 2}), matmul_case({2, 2, 0}, {2, 0, 3}),
         linear_case({{{2, 0}}, {{3, 0}}, {{3}}})},
        Effort::sample);
}

TEST_P(Matmul, SizesPastTheBlocksOfTunedKernels) {
  check(
      {matmul_case({67, 131}, {131, 45}), matmul_case({3, 1100}, {1100, 19}), matmul_case({300, 9}, {9, 70})},
      Effort::sample);
}

TEST_P(Matmul, ATransposedLeafGetsItsGradient) {
  check({{"matmul of transposes",
          {{{7, 5}}, {{3, 7}}},
          [](Operands& x) { return matmul(x[0].transpose(0, 1), x[1].transpose(0, 1)); },
          [](const Arrays& x) { return product(transposed(x[0]), transposed(x[1])); }}},
        Effort::sample);
}

TEST_P(Matmul, HalvesAccumulateInF32) {
  const Tensor<> x = ones({2, 4096}, {.dtype = DType::bf16});
  EXPECT_TRUE(holds(matmul(x, x.transpose(0, 1)), {4096, 4096, 4096, 4096}));
}

TEST_P(Matmul, ZeroTimesInfinityIsNaN) {
  EXPECT_TRUE(
      holds(matmul(tensor({{0.0, 1.0}, {1.0, 1.0}}), tensor({{inf, 1.0}, {1.0, 1.0}})), {nan, 1, inf, 2}));
}

}  // namespace
}  // namespace kiln::test
