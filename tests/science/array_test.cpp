#include <cmath>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(Arrays, main_device_names());

TEST_P(Arrays, SubscriptsFollowNumPy) {
  const T x = arange(24).reshape({2, 3, 4});
  const T pair = tensor({1, 0});
  EXPECT_TRUE(holds(x[{0, pair, tensor({-1, 2})}], {7, 2}));
  // Index tensors that a slice parts put their axis first.
  EXPECT_TRUE(holds(x[{pair, Slice{}, pair}], {13, 17, 21, 0, 4, 8}));
  EXPECT_TRUE(holds(x[{1, tensor({true, false, true}), Slice{{}, {}, -2}}], {15, 13, 23, 21}));
  EXPECT_TRUE(holds(index_put(zeros({3}), {tensor({2, 0, 2})}, 1, true), {1, 0, 2}));
  EXPECT_ERROR("range", x[tensor({2})].to_vector<float>());
}

TEST_P(Arrays, SearchesAndCounts) {
  const T x = tensor({3, 1, 3, 2, 1});
  const auto [values, inverse, counts] = unique(x);
  EXPECT_TRUE(holds(values, {1, 2, 3}) && holds(inverse, {2, 0, 2, 1, 0}) && holds(counts, {2, 1, 2}));
  EXPECT_TRUE(holds(searchsorted(values, x, true), {3, 1, 3, 2, 1}));
  EXPECT_TRUE(holds(bincount(x), {0, 2, 1, 2}));
  EXPECT_TRUE(holds(isin(x, tensor({1, 7})), {0, 1, 0, 0, 1}));
  EXPECT_TRUE(holds(mode(x).values, {1}) && holds(median(x), {2}));
  EXPECT_TRUE(holds(cummin(x, 0).indices, {0, 1, 1, 1, 4}));
  EXPECT_TRUE(holds(meshgrid({values, tensor({5, 6})}, Indexing::xy)[1], {5, 5, 5, 6, 6, 6}));
  EXPECT_TRUE(holds(gcd(x * 6, 9), {9, 3, 9, 3, 3}));
}

TEST_P(Arrays, SpecialFunctionsAgreeWithTheStandardLibrary) {
  for (const double x : {-2.5, 1e-3, 0.9, 7.0, 300.0})
    EXPECT_TRUE(holds_about(lgamma(full({}, x)), {std::lgamma(x)})) << x;
  for (const double x : {-1.5, 1e-4, 0.7}) EXPECT_TRUE(holds_about(erfinv(full({}, std::erf(x))), {x})) << x;
  EXPECT_TRUE(holds_about(digamma(tensor({1.f})), {-0.5772156649}));
  EXPECT_TRUE(holds(nextafter(tensor({1.f}), 2), {std::nextafter(1.f, 2.f)}));
}

TEST_P(Arrays, ErfinvInvertsErfFromZeroToTheEnds) {
  const T rest = exp2(-arange(1, 25).to(DType::f32));
  const T y = cat({linspace(0, 0.99, 100), rest * 1e-20, 1 - rest});
  const std::vector<double> given = y.to_vector<double>();
  const std::vector<double> found = erfinv(-y).to_vector<double>();
  for (std::size_t i = 0; i < given.size(); ++i) {
    const double error = (std::erf(found[i]) + given[i]) * std::exp(found[i] * found[i]);
    EXPECT_LE(std::abs(error), 6e-7 * -found[i]) << given[i];
  }
  constexpr double infinity = std::numeric_limits<double>::infinity();
  EXPECT_TRUE(holds(erfinv(tensor({-1.f, 1.f, 1.5f})), {-infinity, infinity, std::nan("")}));
}

TEST_P(Arrays, CtcSumsOverEverySpelling) {
  // Of the 27 paths of three steps, 6 spell "1", 5 spell "1 2" and one spells "1 1".
  const T logits = zeros({3, 4, 3}).require_grad();
  const auto loss = [&](const T& steps, bool zero_infinity) {
    return ctc_loss(log_softmax(logits, -1), tensor({1, 1, 2, 1, 1}), steps, tensor({1, 2, 2, 0}),
                    {0, Reduction::none, zero_infinity});
  };
  EXPECT_TRUE(holds_about(exp(-loss(tensor({3, 3, 3, 3}), false)) * 27, {6, 5, 1, 1}));
  EXPECT_TRUE(holds(isinf(loss(tensor({1, 1, 2, 0}), false)), {0, 1, 1, 0}));
  const T gradient = sum(loss(tensor({1, 1, 2, 0}), true)).backward()[logits];
  EXPECT_TRUE(holds_about(sum(abs(gradient), {0, 2}), {4.0 / 3, 0, 0, 0}));
  const auto spelled = [](const T& x) { return ctc_loss(x, tensor({1}), tensor(2), tensor(1)); };
  EXPECT_TRUE(holds_about(jvp(spelled, zeros({2, 2}), ones({2, 2})).second, {-2}));
  EXPECT_ERROR("second derivative", hessian(spelled)(zeros({2, 2})));
  EXPECT_ERROR("input_lengths", loss(tensor({4, 3, 3, 3}), false).to_vector<float>());
}

TEST_P(Arrays, AScatteredProductHasEveryDerivativeAtZeros) {
  const auto product = [](const T& x) {
    return sum(scatter_reduce(ones({1}), 0, tensor({0, 0, 0}), x, ScatterReduction::prod));
  };
  EXPECT_TRUE(holds(hessian(product)(tensor({0.f, 2.f, 3.f})), {0, 3, 2, 3, 0, 0, 2, 0, 0}));
  EXPECT_TRUE(holds(hessian(product)(tensor({0.f, 0.f, 3.f})), {0, 3, 0, 3, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(holds(jacobian(hessian(product))(zeros({3}))[0], {0, 0, 0, 0, 0, 1, 0, 1, 0}));
}

TEST_P(Arrays, BagsMayBeEmptyOrPadded) {
  const T table = tensor({1.f, 10.f, 100.f}).unsqueeze(1);
  const T indices = tensor({0, 1, 2, 2});
  EXPECT_TRUE(holds(embedding_bag(indices, table, tensor({0, 2, 2})), {5.5, 0, 100}));
  EXPECT_TRUE(holds(embedding_bag(indices, table, tensor({0, 3}), {BagMode::max, true, -1}), {10}));
  EXPECT_TRUE(
      holds(embedding_bag(indices.reshape({2, 2}), table, {}, {BagMode::sum}, full({2, 2}, 2.0)), {22, 400}));
  EXPECT_ERROR("offsets", embedding_bag(indices, table, tensor({0, 3, 2})).to_vector<float>());
}

TEST_P(Arrays, PatchesAndPoolsInvert) {
  const T x = arange(6).reshape({1, 2, 3}).to(DType::f32);
  EXPECT_TRUE(holds(unfold(x, 2), {0, 1, 1, 2, 3, 4, 4, 5}));
  EXPECT_TRUE(holds(fold(unfold(x, 2), {2, 3}, 2), {0, 2, 2, 3, 8, 5}));
  const auto [values, places] = adaptive_max_pool2d_with_indices(x, {1, 2});
  EXPECT_TRUE(holds(max_unpool2d(values, places, {2, 3}), {0, 0, 0, 0, 4, 5}));
}

}  // namespace
}  // namespace kiln::test
