#include "autodiff/public_ops.hpp"
#include "kiln/fft.hpp"
#include "kiln/linalg.hpp"

// NOLINTNEXTLINE(bugprone-macro-parentheses): the rest are shapes.
#define CALL(expression, ...) OP(#expression, expression, __VA_ARGS__)

namespace kiln::test {
namespace {

Tensor<> regular(const Tensor<>& a) { return a + 2 * eye(3); }
Tensor<> definite(const Tensor<>& a) { return regular(matmul(a, a.mT())); }

}  // namespace

const std::vector<OpCall>& differentiable_extras() {
  // clang-format off
  static const std::vector<OpCall> ops = {
      CALL(lgamma(x[0]), {2, 3}),
      CALL(digamma(x[0]), {2, 3}),
      CALL(erfinv(x[0]), {2, 3}),
      CALL(i0(x[0]), {2, 3}),
      CALL(sinc(x[0]), {2, 3}),
      CALL(logit(x[0]), {2, 3}),
      CALL(frac(x[0]), {2, 3}),
      CALL(nan_to_num(x[0]), {2, 3}),
      CALL(rad2deg(x[0]), {2, 3}),
      CALL(fliplr(x[0]), {2, 3}),
      CALL(rot90(x[0]), {2, 3}),
      CALL(diag(x[0]), {2, 3}),
      CALL(diag_embed(x[0]), {2, 3}),
      CALL(median(x[0]), {2, 3}),
      CALL(nansum(x[0]), {2, 3}),
      CALL(nanmean(x[0]), {2, 3}),
      CALL(cov(x[0]), {2, 3}),
      CALL(corrcoef(x[0]), {2, 3}),
      CALL(norm(x[0]), {2, 3}),
      CALL(normalize(x[0]), {2, 3}),
      CALL(pdist(x[0]), {2, 3}),
      CALL(tanhshrink(x[0]), {2, 3}),
      CALL(hardshrink(x[0]), {2, 3}),
      CALL(softshrink(x[0]), {2, 3}),
      CALL(trace(x[0]), {2, 3}),
      CALL(xlogy(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(hypot(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(copysign(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(fmax(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(fmin(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(inner(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(kron(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(cross(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(dist(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(cdist(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(cosine_similarity(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(pairwise_distance(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(binary_cross_entropy(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(soft_margin_loss(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(poisson_nll_loss(x[0], x[1]), {2, 3}, {2, 3}),
      CALL(polygamma(2, x[0]), {2, 3}),
      CALL(mvlgamma(x[0] + 1, 2), {2, 3}),
      CALL(kthvalue(x[0], 2).values, {2, 3}),
      CALL(quantile(x[0], 0.3), {2, 3}),
      CALL(cummax(x[0], 1).values, {2, 3}),
      CALL(logcumsumexp(x[0], 1), {2, 3}),
      CALL(diff(x[0], 2), {2, 3}),
      CALL(trapezoid(x[0], 0.5), {2, 3}),
      CALL(renorm(x[0], 2, 0, 0.5), {2, 3}),
      CALL(take(x[0], tensor({5, 0, 0})), {2, 3}),
      CALL(index_fill(x[0], 1, tensor({1}), 2), {2, 3}),
      CALL((x[0][{tensor({1, 1}), tensor({0, 2})}]), {2, 3}),
      CALL((x[0][{Slice{}, Slice{{}, {}, -1}}]), {2, 3}),
      CALL(softmin(x[0], 1), {2, 3}),
      CALL(embedding_bag(tensor({1, 0, 1}), x[0], tensor({0, 2})), {2, 3}),
      CALL(embedding_bag(tensor({1, 0, 1}), x[0], tensor({0, 2}), {BagMode::max}), {2, 3}),
      CALL(scatter_reduce(x[0], 1, tensor({{2, 0, 2}}), x[1], ScatterReduction::prod), {2, 3}, {2, 3}),
      CALL(scatter_reduce(x[0], 1, tensor({{2, 0, 2}}), x[1], ScatterReduction::amax), {2, 3}, {2, 3}),
      CALL(masked_scatter(x[0], tensor({true, false, true}), x[1]), {2, 3}, {2, 3}),
      CALL(block_diag({x[0], x[1]}), {2, 3}, {2, 3}),
      CALL(gaussian_nll_loss(x[0], x[0] * 2, x[1]), {2, 3}, {2, 3}),
      CALL(triplet_margin_loss(x[0], x[1], -x[0], 5), {2, 3}, {2, 3}),
      CALL(cosine_embedding_loss(x[0], x[1], tensor({1, -1})), {2, 3}, {2, 3}),
      CALL(angle(complex(x[0], x[1])), {2, 3}, {2, 3}),
      CALL(abs(exp(polar(x[0], x[1])) / complex(x[1], x[0])), {2, 3}, {2, 3}),
      CALL(imag(matmul(complex(x[0], x[1]), conj(complex(x[1], x[0])).mT())), {2, 3}, {2, 3}),
      CALL(real(fft::fft2(complex(x[0], x[1]))), {2, 3}, {2, 3}),
      CALL(fft::irfft(complex(x[0], x[1]), 5), {2, 3}, {2, 3}),
      CALL(fft::hfft(complex(x[0], x[1])), {2, 3}, {2, 3}),
      CALL(unfold(x[0], 2, {.padding = 1}), {1, 2, 4, 5}),
      CALL(fold(unfold(x[0], 2), {4, 5}, 2), {1, 2, 4, 5}),
      CALL(adaptive_max_pool2d(x[0], 3), {1, 2, 4, 5}),
      CALL(instance_norm(x[0]), {1, 2, 4, 5}),
      CALL(local_response_norm(x[0], 2, 1), {1, 2, 4, 5}),
      CALL(abs(fft::rfft(x[0])), {2, 6}),
      CALL(abs(stft(x[0], 8)), {24}),
      CALL(linalg::inv(regular(x[0])), {2, 3, 3}),
      CALL(linalg::det(x[0]), {2, 3, 3}),
      CALL(linalg::slogdet(x[0]).logabsdet, {2, 3, 3}),
      CALL(linalg::cholesky(definite(x[0])), {2, 3, 3}),
      CALL(linalg::lu(x[0]).u, {2, 3, 3}),
      CALL(linalg::qr(x[0]).r, {2, 3, 3}),
      CALL(linalg::qr(x[0]).q, {2, 3, 3}),
      CALL(linalg::eigvalsh(definite(x[0])), {2, 3, 3}),
      CALL(linalg::svdvals(x[0]), {2, 3, 3}),
      CALL(linalg::pinv(regular(x[0])), {2, 3, 3}),
      CALL(linalg::matrix_exp(x[0]), {2, 3, 3}),
      CALL(linalg::matrix_power(regular(x[0]), -2), {2, 3, 3}),
      CALL(linalg::matrix_norm(x[0], "nuc"), {2, 3, 3}),
      CALL(square(linalg::eigh(definite(x[0])).eigenvectors), {3, 3}),
      CALL(square(linalg::svd(x[0], false).u), {4, 3}),
      CALL(square(linalg::svd(x[0], false).vh), {2, 3}),
      CALL(linalg::solve(regular(x[0]), x[1]), {3, 3}, {3, 2}),
      CALL(linalg::solve_triangular(regular(x[0]), x[1], true), {3, 3}, {3, 2}),
      CALL(linalg::lstsq(x[0], x[1]).solution, {4, 2}, {4, 3}),
  };
  // clang-format on
  return ops;
}

}  // namespace kiln::test
