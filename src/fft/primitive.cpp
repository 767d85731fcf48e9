// What a device has no library for is reduced to the complex transforms of lengths that it can run.
#include "fft/primitive.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "dispatch/libraries.hpp"
#include "ops/complex.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail::fft {
namespace {

using Kind = Problem::Kind;

Problem problem_of(const ops::Primitive& op) {
  return {static_cast<Kind>(op.parameters[0]), op.parameters[1]};
}
AnyTensor on_pairs(const Problem& problem, const AnyTensor& x);

AnyTensor complex_transform(const AnyTensor& z, bool is_inverse) {
  return transformed({is_inverse ? Kind::inverse : Kind::forward, z.shape()[-1]}, z);
}

/// `exp(2 pi i turns / order)` for an inverse transform, and else its conjugate, in the dtype of `like`.
AnyTensor roots(const AnyTensor& turns, std::int64_t order, bool is_inverse, const AnyTensor& like) {
  // The integers are reduced to half a turn either way, which loses no digits.
  const AnyTensor reduced = (turns + order / 2) % order - order / 2;
  const AnyTensor angles = cast(reduced, real_type(like.dtype())) *
                           ((is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(order));
  return Complex::make(cos(angles), sin(angles));
}

std::int64_t largest_prime_factor(std::int64_t number) {
  for (std::int64_t factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return largest_prime_factor(number / factor);
  }
  return number;
}

/// Bluestein's algorithm: any length is a convolution with a chirp, which a longer transform computes.
AnyTensor by_chirp(const AnyTensor& z, bool is_inverse) {
  const std::int64_t length = z.shape()[-1];
  const auto longer = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length - 1)));
  const AnyTensor places = iota(z.executor(), longer);
  const AnyTensor chirp = roots(square(minimum(places, longer - places)), 2 * length, is_inverse, z);
  const AnyTensor window = slice(chirp, 0, 0, length, 1);
  const AnyTensor padded =
      joined({z * window, full_like(z, 0, with_size(z.shape(), -1, longer - length))}, -1);
  const AnyTensor filter = complex_transform(conj(chirp), false) / longer;
  return slice(complex_transform(complex_transform(padded, false) * filter, true), -1, 0, length, 1) * window;
}

/// The four-step algorithm: a long signal is a matrix, whose columns and rows are batches of short ones.
AnyTensor by_four_steps(const AnyTensor& z, bool is_inverse) {
  const std::int64_t length = z.shape()[-1];
  auto rows = static_cast<std::int64_t>(std::sqrt(static_cast<double>(length)));
  while (length % rows != 0) --rows;
  const std::int64_t columns = length / rows;
  const AnyTensor turns = unsqueeze(iota(z.executor(), columns), 1) * iota(z.executor(), rows);
  const AnyTensor turned = complex_transform(transposed(reshape(z, {-1, rows, columns})), is_inverse) *
                           roots(turns, length, is_inverse, z);
  return reshape(transposed(complex_transform(transposed(turned), is_inverse)), z.shape());
}

AnyTensors compute(const ops::Primitive& op, AnyTensors& inputs) {
  const Problem problem = problem_of(op);
  const AnyTensor& x = inputs[0];
  const TensorSpec* const spec = &x.spec();
  if (!runs_kernels(x.executor()))
    return on_host(op.name(), inputs, [&](AnyTensors& copies) { return compute(op, copies); });
  if (problem.length > 1) {
    if (AnyTensors found = by_library(problem, x, op.results({&spec, 1})[0]); !found.empty()) return found;
  }

  const std::int64_t half = problem.length / 2 + 1;
  if (problem.kind == Kind::real_forward)
    return {slice(on_pairs({Kind::forward, problem.length}, view_as_real(cast(x, complex_type(x.dtype())))),
                  -2, 0, half, 1)};
  const AnyTensor z = view_as_complex(x);
  if (problem.kind == Kind::real_inverse) {
    const AnyTensor places = iota(x.executor(), half);
    const AnyTensor clean = where(equal(places * 2 % problem.length, 0), real_part(z), z);
    const AnyTensor whole =
        joined({clean, conj(flip(slice(z, -1, 1, problem.length - half + 1, 1), -1))}, -1);
    return {real_part(complex_transform(whole, true))};
  }
  if (problem.length == 1) return {distinct(x)};
  if (largest_prime_factor(problem.length) > largest_radix)
    return {view_as_real(by_chirp(z, problem.is_inverse()))};
  return {is_host(x.executor()) ? view_as_real(by_four_steps(z, problem.is_inverse()))
                                : by_passes(problem, x)};
}

ResultSpecs results(const ops::Primitive& op, Specs inputs) {
  const auto [kind, length] = problem_of(op);
  const auto& [shape, dtype] = *inputs[0];
  if (kind == Kind::real_forward) return {{concat_shapes(with_size(shape, -1, length / 2 + 1), 2), dtype}};
  return {{kind == Kind::real_inverse ? with_size(drop_axis(shape, shape.rank() - 1), -1, length) : shape,
           dtype}};
}

// The adjoint is the opposite transform. In a half spectrum, each frequency but the ends stands for two.
AnyTensors gradients(const ops::Primitive& op, const PrimitiveGradient& given) {
  const Problem problem = problem_of(op);
  const AnyTensor& g = given.gradients[0];
  if (!problem.is_real())
    return {on_pairs({problem.is_inverse() ? Kind::forward : Kind::inverse, problem.length}, g)};
  const AnyTensor is_end =
      unsqueeze(equal(iota(g.executor(), problem.length / 2 + 1) * 2 % problem.length, 0), 1);
  if (problem.is_inverse()) return {on_pairs({Kind::real_forward, problem.length}, g) * where(is_end, 1, 2)};
  return {on_pairs({Kind::real_inverse, problem.length}, g / where(is_end, 1, 2))};
}

constexpr PrimitiveRules rules{
    .name = "fft", .results = results, .compute = compute, .gradients = gradients, .is_linear = true};

AnyTensor on_pairs(const Problem& problem, const AnyTensor& x) {
  return run_primitive({&rules, {static_cast<std::int64_t>(problem.kind), problem.length}}, {x})[0];
}

}  // namespace

AnyTensor transformed(const Problem& problem, const AnyTensor& x) {
  const AnyTensor result = on_pairs(problem, problem.kind == Kind::real_forward ? x : view_as_real(x));
  return problem.kind == Kind::real_inverse ? result : view_as_complex(result);
}

}  // namespace kiln::detail::fft
