// How each primitive runs: a thread for each tiny matrix, and else in a library, around which the CPU blocks.
#include "linalg/primitives.hpp"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "dispatch/libraries.hpp"
#include "kernel/library.hpp"
#include "kiln/tensor/launch.hpp"
#include "linalg/tiny.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::linalg {
namespace {

using runtime::MatrixProblem;
using Kind = MatrixProblem::Kind;
using Compute = AnyTensors (*)(const Op&, AnyTensors&);

/// The CPU factors blocks of about these sizes itself, and leaves the rest to its matrix product.
constexpr std::int64_t block = 32;
constexpr std::int64_t cholesky_panel = 128;
constexpr std::int64_t lu_panel = 320;

/// One run of a primitive. `a` is its first input.
struct Call {
  Call(const Op& given, AnyTensors& operands) : op(given), inputs(operands), a(operands[0]) {
    SmallVector<const TensorSpec*, 2> specs;
    for (const AnyTensor& input : inputs) specs.push_back(&input.spec());
    results = op.results(specs);
  }

  std::int64_t rows() const { return a.shape()[-2]; }
  std::int64_t columns() const { return a.shape()[-1]; }
  bool is_empty() const { return inputs.back().shape().numel() == 0; }
  bool is_tiny() const { return runs_kernels(a.executor()) && std::max(rows(), columns()) <= tiny::largest; }
  /// A thread swaps rows by a selection for each element that might move, for which the CPU has a native
  /// loop.
  bool is_tiny_with_pivots() const { return is_tiny() && (!is_on_host() || is_empty()); }
  bool is_on_host() const { return is_host(a.executor()); }
  int size(int axis) const { return static_cast<int>(a.shape()[axis]); }

  AnyTensors launch(const kiln::ir::Program& program, std::int64_t threads_per_matrix = 1,
                    std::vector<Scalar> scalars = {}) const {
    LaunchOptions options{batch_of(a.shape()).numel() * threads_per_matrix, {}, std::move(scalars)};
    for (const TensorSpec& result : results) options.outputs.emplace_back(result.shape);
    return detail::launch(a.executor(), program, inputs, options);
  }

  /// Runs the problem in the device's library, or else all of `compute` on the host.
  AnyTensors by_library_or(Compute compute, MatrixProblem problem) const {
    problem.results = results;
    if (AnyTensors found = by_library(op.name(), problem, inputs); !found.empty()) return found;
    return on_host(op.name(), inputs, [&](AnyTensors& copies) { return compute(op, copies); });
  }

  /// What an empty input gives: zeros, and identities for the matrices.
  AnyTensors trivial_results() const {
    AnyTensors made;
    for (const TensorSpec& result : results) {
      const AnyTensor zeros = full(a.executor(), result, 0);
      made.push_back(result.shape.rank() == a.rank() ? identity_like(zeros) : zeros);
    }
    return made;
  }

  const Op& op;
  AnyTensors& inputs;
  const AnyTensor& a;
  ResultSpecs results;
};

/// Left-looking, so that one product for each panel does nearly all the work. It builds the transposed
/// factor, in which a panel is whole rows.
AnyTensors cholesky_by_panels(const AnyTensor& a) {
  const std::int64_t size = a.shape()[-1];
  AnyTensor upper = full_like(a, 0);
  AnyTensor info = full(a.executor(), {batch_of(a.shape()), DType::i32}, 0);
  for (std::int64_t start = 0; start < size; start += cholesky_panel) {
    const std::int64_t width = std::min(cholesky_panel, size - start);
    AnyTensor panel = transposed(columns_in(rows_in(a, start), start, start + width));
    if (start > 0) {
      const AnyTensor done = columns_in(rows_in(upper, 0, start), start);
      panel = panel - matmul(transposed(columns_in(done, 0, width)), done);
    }
    const AnyTensors corner = cholesky_of(transposed(columns_in(panel, 0, width)));
    info = where(equal(info, 0) & (corner[1] > 0), corner[1] + start, info);
    const AnyTensor rows =
        joined({full_like(a, 0, with_size(panel.shape(), -1, start)), transposed(corner[0]),
                substituted(corner[0], Triangle::lower, columns_in(panel, width))},
               -1);
    upper = slice_scatter(std::move(upper), rows, -2, start, start + width, 1);
  }
  return {transposed(upper), info};
}

AnyTensor substituted_by_halves(const AnyTensor& a, Triangle triangle, const AnyTensor& b) {
  const auto half = round_up(a.shape()[-1] / 2, block);
  // The half that is solved first is 0.
  const auto part = [&](const AnyTensor& x, int axis, int which) {
    return (which == 0) != is_upper(triangle) ? slice(x, axis, 0, half, 1) : slice(x, axis, half, {}, 1);
  };
  const auto quarter = [&](int row, int column) { return part(part(a, -2, row), -1, column); };
  const AnyTensor first = substituted(quarter(0, 0), triangle, part(b, -2, 0));
  const AnyTensor second =
      substituted(quarter(1, 1), triangle, part(b, -2, 1) - matmul(quarter(1, 0), first));
  return is_upper(triangle) ? joined({second, first}, -2) : joined({first, second}, -2);
}

AnyTensors lu_by_halves(const AnyTensor& a) {
  const std::int64_t rows = a.shape()[-2];
  const auto half = round_up(std::min(rows, a.shape()[-1]) / 2, block);
  const AnyTensors left = lu_of(columns_in(a, 0, half));
  const AnyTensor right = reordered(columns_in(a, half), row_order(left[1], rows));
  const AnyTensor top = substituted(rows_in(left[0], 0, half), Triangle::unit_lower, rows_in(right, 0, half));
  const AnyTensors rest = lu_of(rows_in(right, half) - matmul(rows_in(left[0], half), top));
  const AnyTensor below = reordered(rows_in(left[0], half), row_order(rest[1], rows - half));
  return {joined({joined({rows_in(left[0], 0, half), top}, -1), joined({below, rest[0]}, -1)}, -2),
          joined({left[1], rest[1] + half}, -1)};
}

/// The libraries' iterations may not end on a matrix that is not finite, so they get zeros, and its results
/// are NaN.
AnyTensors iterated(const Call& call, Compute compute, Kind kind) {
  const AnyTensor a = kind == Kind::eigh ? lower_part(call.a) : call.a;
  const AnyTensor is_finite = all(isfinite(a), {-2, -1}, true);
  call.inputs[0] = where(is_finite, a, 0);
  AnyTensors results = call.by_library_or(compute, {kind, {}});
  for (AnyTensor& result : results)
    result = where(result.rank() == a.rank() ? is_finite : squeeze(is_finite, -1), result, not_a_number);
  return results;
}

}  // namespace

AnyTensors compute_cholesky(const Op& op, AnyTensors& inputs) {
  const Call call(op, inputs);
  if (call.is_empty()) return call.trivial_results();
  if (call.is_tiny()) return call.launch(tiny::cholesky(call.size(-1)));
  if (call.is_on_host() && call.rows() > cholesky_panel) return cholesky_by_panels(call.a);
  const AnyTensors found = call.by_library_or(compute_cholesky, {Kind::cholesky, {}});
  // Not every library counts NaN as a failure.
  const AnyTensor factor = lower_part(found[0]);
  return {factor, where(equal(found[1], 0), first_where(isnan(diagonal_of(factor))), found[1])};
}

AnyTensors compute_lu(const Op& op, AnyTensors& inputs) {
  const Call call(op, inputs);
  if (call.is_tiny_with_pivots()) return call.launch(tiny::lu(call.size(-2), call.size(-1)));
  if (call.is_on_host() && std::min(call.rows(), call.columns()) > lu_panel) return lu_by_halves(call.a);
  return call.by_library_or(compute_lu, {Kind::lu, {}});
}

AnyTensors compute_qr(const Op& op, AnyTensors& inputs) {
  const Call call(op, inputs);
  if (call.is_empty()) return call.trivial_results();
  if (call.is_tiny())
    return call.launch(tiny::qr(call.size(-2), call.size(-1), static_cast<int>(call.results[0].shape[-1])));
  const AnyTensors found = call.by_library_or(compute_qr, {Kind::qr, {}});
  return {found[0], upper_part(found[1])};
}

AnyTensors compute_eigh(const Op& op, AnyTensors& inputs) {
  const Call call(op, inputs);
  if (!call.is_tiny()) return iterated(call, compute_eigh, Kind::eigh);
  return call.launch(tiny::eigh(call.size(-1), call.results.size() > 1), 1, {epsilon_of(call.a.dtype())});
}

AnyTensors compute_svd(const Op& op, AnyTensors& inputs) {
  const Call call(op, inputs);
  if (call.is_empty()) return call.trivial_results();
  const bool has_vectors = call.results.size() > 1;
  if (call.rows() < call.columns()) {
    const AnyTensors tall = svd_of(transposed(call.a), Vectors(op.parameters[0]));
    return has_vectors ? AnyTensors{tall[0], transposed(tall[2]), transposed(tall[1])} : tall;
  }
  if (!call.is_tiny()) return iterated(call, compute_svd, Kind::svd);
  const auto width = static_cast<int>(has_vectors ? call.results[1].shape[-1] : 0);
  return call.launch(tiny::svd(call.size(-2), call.size(-1), width), 1, {epsilon_of(call.a.dtype())});
}

AnyTensors compute_substitution(const Op& op, AnyTensors& inputs) {
  const Call call(op, inputs);
  const auto triangle = Triangle(op.parameters[0]);
  const std::int64_t count = inputs[1].shape()[-1];
  if (call.is_tiny())
    return call.launch(tiny::solve_triangular(call.size(-1), is_upper(triangle), has_unit_diagonal(triangle)),
                       count);
  if (call.is_on_host() && call.rows() >= 2 * block && count >= block)
    return {substituted_by_halves(call.a, triangle, inputs[1])};
  return call.by_library_or(compute_substitution,
                            {Kind::solve_triangular, {}, is_upper(triangle), has_unit_diagonal(triangle)});
}

AnyTensors compute_solution(const Op& op, AnyTensors& inputs) {
  const Call call(op, inputs);
  if (call.is_empty()) return call.trivial_results();
  const std::int64_t count = inputs[1].shape()[-1];
  if (call.is_tiny_with_pivots()) return call.launch(tiny::solve(call.size(-1)), count);
  if (call.is_on_host() && call.rows() <= 2 * block && count <= 2 * block)
    return call.by_library_or(compute_solution, {Kind::solve, {}});
  const AnyTensors lu = lu_of(call.a);
  const AnyTensor forward =
      substituted(lu[0], Triangle::unit_lower, reordered(inputs[1], row_order(lu[1], call.rows())));
  return {substituted(lu[0], Triangle::upper, forward), first_where(equal(diagonal_of(lu[0]), 0))};
}

AnyTensors compute_row_order(const Op& op, AnyTensors& inputs) {
  Executor& executor = inputs[0].executor();
  if (!runs_kernels(executor))
    return on_host(op.name(), inputs, [&](AnyTensors& copies) { return compute_row_order(op, copies); });
  const Shape shape = with_size(inputs[0].shape(), -1, op.parameters[0]);
  const kiln::ir::Program program = kernel::library_kernel("lu_unpack", [](kiln::ir::Builder& k) {
    const kiln::ir::Input swaps = k.input("pivots", DType::i32);
    const kiln::ir::Output order = k.output("rows", DType::i64);
    const kiln::ir::Value first = k.thread() * order.size(-1);
    k.loop(0, order.size(-1), [&](const kiln::ir::Value& i) { order[first + i] = i; });
    k.loop(0, swaps.size(-1), [&](const kiln::ir::Value& i) {
      const kiln::ir::Value other = first + swaps[k.thread() * swaps.size(-1) + i] - 1;
      const kiln::ir::Value moving = order[first + i];
      order[first + i] = order[other];
      order[other] = moving;
    });
  });
  return launch(executor, program, inputs, {.threads = with_size(shape, -1, 1).numel(), .outputs = {shape}});
}

AnyTensors compute_pseudo_inverse(const Op& op, AnyTensors& inputs) {
  const AnyTensors svd = svd_of(inputs[0], Vectors::thin);
  const AnyTensor least = maximum(columns_in(svd[0], 0, 1) * std::bit_cast<double>(op.parameters[1]),
                                  std::bit_cast<double>(op.parameters[0]));
  const AnyTensor inverses = where(svd[0] <= least, 0, 1.0 / svd[0]);
  return {matmul(transposed(svd[2]) * unsqueeze(inverses, -2), transposed(svd[1]))};
}

// Scaling to a norm of at most 1, a Taylor polynomial, and squaring.
AnyTensors compute_exponential(const Op& op, AnyTensors& inputs) {
  const Call call(op, inputs);
  const int degree = call.a.dtype() == DType::f64 ? 18 : 11;
  if (call.is_tiny()) return call.launch(tiny::matrix_exp(call.size(-1)), 1, {degree});
  const AnyTensor norms = amax(sum(abs(call.a), -2, true), -1, true);
  const AnyTensor halvings = map(Fn::ceil, map(Fn::log2, maximum(norms, 1))) + norms * 0;
  const AnyTensor scaled = call.a * map(Fn::exp2, -halvings);
  const AnyTensor identity = identity_like(scaled);
  AnyTensor power = identity + scaled / degree;
  for (int term = degree - 1; term > 0; --term) power = identity + matmul(scaled, power) / term;
  runtime::has_used_host = true;
  const std::int64_t most = read_size(amax(cast(halvings, DType::i64)));
  for (std::int64_t done = 0; done < most; ++done)
    power = where(halvings > done, matmul(power, power), power);
  return {power};
}

}  // namespace kiln::detail::linalg
