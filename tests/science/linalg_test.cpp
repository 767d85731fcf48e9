#include "kiln/linalg.hpp"

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(Linalg, main_device_names());

constexpr double close = 5e-5;

T identity_for(const T& q) { return eye(q.shape()[-1], {q.dtype()}).expand_as(matmul(q.mT(), q)); }
testing::AssertionResult is_orthonormal(const T& q) {
  return agrees(matmul(q.mT(), q), identity_for(q), close);
}

/// A batch of a plain matrix, an ill-conditioned one, one of rank 1, and zeros.
T awkward(std::int64_t rows, std::int64_t columns) {
  const T plain = to_tensor(Rng(rows + columns).array({rows, columns}));
  const T graded = matmul(plain * logspace(0, -7, columns), to_tensor(Rng(1).array({columns, columns})));
  return stack({plain, graded, outer(plain[{Slice{}, 0}], plain[0]), plain * 0});
}

/// Sizes for the kernels of tiny matrices, for the libraries, and for the CPU's blocks.
std::vector<Shape> sizes() {
  if (default_device().info().hardware.starts_with("llvmpipe")) return {{3, 3}, {4, 2}, {9, 12}};
  return {{1, 1}, {3, 3}, {4, 2}, {2, 5}, {8, 8}, {9, 12}, {70, 41}, {150, 150}};
}

TEST_P(Linalg, FactorsMultiplyBackWhateverTheConditionOrRank) {
  for (const Shape& size : sizes()) {
    SCOPED_TRACE(to_string(size));
    const T a = awkward(size[0], size[1]);
    const auto [p, l, upper] = linalg::lu(a);
    EXPECT_TRUE(agrees(matmul(p, matmul(l, upper)), a, close));
    EXPECT_TRUE(agrees(tril(l), l) && agrees(triu(upper), upper));
    const auto [q, r] = linalg::qr(a, linalg::QrMode::complete);
    EXPECT_TRUE(agrees(matmul(q, r), a, close));
    EXPECT_TRUE(agrees(triu(r), r));
    EXPECT_TRUE(is_orthonormal(q));
    const auto [u, s, vh] = linalg::svd(a, false);
    EXPECT_TRUE(agrees(matmul(u * s.unsqueeze(-2), vh), a, close));
    EXPECT_TRUE(is_orthonormal(u));
    EXPECT_TRUE(is_orthonormal(vh.mT()));
    EXPECT_TRUE(is_orthonormal(linalg::svd(a).u));
    EXPECT_TRUE(agrees(sort(abs(s), -1, true).values, s));
    const T gram = matmul(a.mT(), a);
    const auto [values, vectors] = linalg::eigh(tril(gram));
    EXPECT_TRUE(agrees(matmul(vectors * values.unsqueeze(-2), vectors.mT()), gram, close));
    EXPECT_TRUE(is_orthonormal(vectors));
    EXPECT_TRUE(agrees(sort(values).values, values));
  }
}

TEST(LinalgOnHost, LargeAndStructuredMatricesFactorToTheLastDigits) {
  const DeviceGuard guard(Device("cpu"));
  constexpr DType f64 = DType::f64;
  const auto is_close = [](const T& got, const T& want) {
    return amax(abs(got - want)).item<double>() < 1e-12;
  };
  const auto keeps_lengths = [&](const T& q) { return is_close(matmul(q.mT(), q), identity_for(q)); };
  for (const auto& [rows, columns] : {std::pair(9, 1), {17, 17}, {65, 40}, {33, 70}, {341, 330}}) {
    const T random = randn({rows, columns}, {f64});
    const T offsets = arange(columns) - arange(rows).unsqueeze(1);
    const T shift = (offsets == 1).to(f64);
    const std::array matrices{random,
                              ones({rows, columns}, {f64}),
                              shift,
                              shift + (offsets == -1) + 2 * (offsets == 0),
                              random * pow(10.0, -arange(columns).to(f64)),
                              triu(random) * (offsets < 2) * (random > 0)};
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "matrix " << i << " of " << rows << " rows");
      const T& a = matrices[i];
      const double scale = std::array{1.0, 1e-250, 1e250}[(i + rows) % 3];
      const auto [p, l, upper] = linalg::lu(a);
      EXPECT_TRUE(is_close(matmul(p, matmul(l, upper)), a) && amax(abs(l)).item<double>() == 1);
      const auto [q, r] = linalg::qr(a * scale);
      EXPECT_TRUE(is_close(matmul(q, r / scale), a) && keeps_lengths(q));
      const auto [u, s, vh] = linalg::svd(a * scale, false);
      EXPECT_TRUE(is_close(matmul(u * (s / scale), vh), a) && keeps_lengths(u) && keeps_lengths(vh.mT()));
      EXPECT_TRUE(agrees(linalg::svdvals(a * scale), s));
      const T corner = narrow(narrow(a, 0, 0, s.numel()), 1, 0, s.numel());
      const auto [values, vectors] = linalg::eigh((corner + corner.mT()) * scale);
      EXPECT_TRUE(is_close(matmul(vectors * (values / scale), vectors.mT()), corner + corner.mT()));
      EXPECT_TRUE(keeps_lengths(vectors));
    }
  }
}

TEST_P(Linalg, SolversLeaveNoResidual) {
  for (const Shape& size : sizes()) {
    SCOPED_TRACE(to_string(size));
    const T root = to_tensor(Rng(2).array({2, size[0], size[0]}));
    const T a = matmul(root, root.mT()) + size[0] * eye(size[0]);
    const T b = to_tensor(Rng(3).array({2, size[0], size[1]}));
    const T scrambled = flip(a, {-1});
    EXPECT_TRUE(agrees(matmul(scrambled, linalg::solve(scrambled, b)), b, close));
    EXPECT_TRUE(agrees(matmul(scrambled, linalg::inv(scrambled)), identity_for(a), close));
    const T factor = linalg::cholesky(a);
    EXPECT_TRUE(agrees(matmul(factor, factor.mT()), a, close));
    EXPECT_TRUE(agrees(matmul(a, linalg::cholesky_solve(b, factor)), b, close));
    EXPECT_TRUE(agrees(linalg::slogdet(a).logabsdet, 2 * sum(log(linalg::diagonal(factor)), -1), close));
  }
}

TEST_P(Linalg, ARankDeficientSystemGetsItsShortestSolution) {
  const T a = tensor({{1.f, 1.f}, {2.f, 2.f}, {0.f, 0.f}});
  const auto found = linalg::lstsq(a, tensor({2.f, 4.f, 7.f}));
  EXPECT_TRUE(holds_about(found.solution, {1, 1}));
  EXPECT_TRUE(holds(found.rank, {1}));
  EXPECT_TRUE(holds_about(linalg::pinv(a), {0.1, 0.2, 0, 0.1, 0.2, 0}));
}

TEST_P(Linalg, ASingularMatrixsDeterminantHasTwoDerivatives) {
  const auto det = [](const T& a) { return linalg::det(a); };
  const T a = tensor({{0.3f, 0.7f}, {0.6f, 1.4f}});
  EXPECT_TRUE(holds_about(grad(det)(a), {1.4, -0.6, -0.7, 0.3}));
  for (const T& point : {a, a * 0})
    EXPECT_TRUE(holds_about(hessian(det)(point), {0, 0, 0, 1, 0, 0, -1, 0, 0, -1, 0, 0, 1, 0, 0, 0}));
}

TEST_P(Linalg, ABadMatrixIsNamedByItsPlace) {
  for (const std::int64_t size : {3, 20}) {
    const T batch = eye(size) * tensor({1.f, 1.f, 0.f}).reshape({3, 1, 1});
    EXPECT_ERROR("2", linalg::inv(batch).to_vector<float>());
    EXPECT_ERROR("singular", linalg::solve(batch, ones({3, size})).to_vector<float>());
    EXPECT_ERROR("positive", linalg::cholesky(batch).to_vector<float>());
    EXPECT_TRUE(holds(linalg::cholesky_ex(batch).info, {0, 0, 1}));
    EXPECT_TRUE(holds(linalg::det(batch), {1, 1, 0}));
  }
  EXPECT_ERROR("finite", linalg::matrix_rank(full({2, 2}, inf)).item<int>());
  EXPECT_ERROR("square", linalg::inv(ones({2, 3})));
}

TEST_P(Linalg, NanGivesNanAndEnds) {
  for (const std::int64_t size : {3, 20})
    EXPECT_TRUE(any(isnan(linalg::svdvals(full({size, size}, nan)))).item<bool>());
}

}  // namespace
}  // namespace kiln::test
