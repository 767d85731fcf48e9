#include "kiln/linalg/factorizations.hpp"
#include "linalg/arguments.hpp"
#include "linalg/primitives.hpp"

namespace kiln::detail::linalg {
namespace {

/// The sign of the permutation that LU's swaps make.
AnyTensor parity(const AnyTensor& swaps, DType dtype) {
  const AnyTensor count = sum(differs(swaps, iota(swaps.executor(), swaps.shape()[-1]) + 1), -1);
  return cast(1 - 2 * (count & 1), dtype);
}

AnyTensor product_along_rows(const AnyTensor& x) { return reduce(ops::Reduce::Kind::prod, x, -1, false); }

/// The determinant times the transposed inverse, which has a limit at a singular matrix.
AnyTensors compute_cofactors(const Op& /*op*/, AnyTensors& inputs) {
  const AnyTensors found = lu_of(inputs[0]);
  const AnyTensor factors =
      found[0] + where(on_diagonal(found[0]), unsqueeze(stand_in_pivots(found[0]), -1), 0);
  const AnyTensor swaps = reordered(identity_like(factors), row_order(found[1], factors.shape()[-1]));
  const AnyTensor inverse =
      substituted(factors, Triangle::upper, substituted(factors, Triangle::unit_lower, swaps));
  const AnyTensor volume = product_along_rows(diagonal_of(factors)) * parity(found[1], factors.dtype());
  return {transposed(inverse) * unsqueeze(unsqueeze(volume, -1), -1)};
}

/// In the bases of the singular vectors, each second derivative is a product of all singular values but two.
/// Nothing is divided, so it holds at any rank.
AnyTensors cofactor_gradients(const Op& /*op*/, const PrimitiveGradient& given) {
  const AnyTensors found = svd_of(given.inputs[0], Vectors::thin);
  const AnyTensor& u = found[1];
  const AnyTensor& vh = found[2];
  const AnyTensor is_own = on_diagonal(u);
  const AnyTensor values = unsqueeze(unsqueeze(found[0], -2), -2);
  const AnyTensor rest =
      where(is_own, 0, product_along_rows(where(unsqueeze(is_own, 0) | unsqueeze(is_own, 1), 1, values)));
  const AnyTensor turned = product(transposed(u), product(given.gradients[0], transposed(vh)));
  const AnyTensor inner =
      where(is_own, sum(rest * unsqueeze(diagonal_of(turned), -2), -1, true), -transposed(turned) * rest);
  const AnyTensor sign = slogdet(stop_gradient(product(u, vh)))[0];
  return {product(u, product(inner, vh)) * unsqueeze(unsqueeze(sign, -1), -1)};
}

constexpr PrimitiveRules cofactors{.name = "cofactors",
                                   .results = [](const Op&, Specs inputs) { return ResultSpecs{*inputs[0]}; },
                                   .compute = compute_cofactors,
                                   .gradients = cofactor_gradients};

constexpr PrimitiveRules determinant{
    .name = "det",
    .results = [](const Op&,
                  Specs inputs) { return ResultSpecs{{batch_of(inputs[0]->shape), inputs[0]->dtype}}; },
    .compute = [](const Op&, AnyTensors& inputs) -> AnyTensors {
      const AnyTensors found = lu_of(inputs[0]);
      return {product_along_rows(diagonal_of(found[0])) * parity(found[1], inputs[0].dtype())};
    },
    .gradients = [](const Op&, const PrimitiveGradient& given) -> AnyTensors {
      return {unsqueeze(unsqueeze(given.gradients[0], -1), -1) *
              run_primitive({&cofactors}, {given.inputs[0]})[0]};
    }};

}  // namespace

AnyTensor det(const AnyTensor& a) { return run_primitive({&determinant}, {as_squares("det", a)})[0]; }

std::array<AnyTensor, 2> slogdet(const AnyTensor& a) {
  const AnyTensors found = lu_of(as_squares("slogdet", a));
  const AnyTensor pivots = diagonal_of(found[0]);
  return {product_along_rows(map(Fn::sign, pivots)) * parity(found[1], pivots.dtype()),
          sum(log(abs(pivots)), -1)};
}

AnyTensor logdet(const AnyTensor& a) {
  const auto [sign, logarithm] = slogdet(a);
  return where(sign < 0, not_a_number, logarithm);
}

}  // namespace kiln::detail::linalg
