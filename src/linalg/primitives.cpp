#include "linalg/primitives.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "dispatch/libraries.hpp"
#include "ops/scopes.hpp"

namespace kiln::detail::linalg {
namespace {

Shape matrices(const TensorSpec& a, std::int64_t rows, std::int64_t columns) {
  return concat_shapes(batch_of(a.shape), {rows, columns});
}
std::int64_t shorter_side(const TensorSpec& a) { return std::min(a.shape[-2], a.shape[-1]); }
Shape vectors_of(const TensorSpec& a) { return concat_shapes(batch_of(a.shape), shorter_side(a)); }
TensorSpec info_of(const TensorSpec& a) { return {batch_of(a.shape), DType::i32}; }

ResultSpecs like_last(const Op& /*op*/, Specs inputs) { return {*inputs.back()}; }
ResultSpecs like_last_with_info(const Op& /*op*/, Specs inputs) {
  return {*inputs.back(), info_of(*inputs[0])};
}

ResultSpecs lu_results(const Op& /*op*/, Specs inputs) {
  return {*inputs[0], {vectors_of(*inputs[0]), DType::i32}};
}

ResultSpecs qr_results(const Op& op, Specs inputs) {
  const TensorSpec& a = *inputs[0];
  const std::int64_t width = Vectors(op.parameters[0]) == Vectors::full ? a.shape[-2] : shorter_side(a);
  return {{matrices(a, a.shape[-2], width), a.dtype}, {matrices(a, width, a.shape[-1]), a.dtype}};
}

ResultSpecs eigh_results(const Op& op, Specs inputs) {
  const TensorSpec values{vectors_of(*inputs[0]), inputs[0]->dtype};
  return Vectors(op.parameters[0]) == Vectors::none ? ResultSpecs{values} : ResultSpecs{values, *inputs[0]};
}

ResultSpecs svd_results(const Op& op, Specs inputs) {
  const TensorSpec& a = *inputs[0];
  const auto vectors = Vectors(op.parameters[0]);
  const TensorSpec values{vectors_of(a), a.dtype};
  if (vectors == Vectors::none) return {values};
  const auto count = [&](int axis) { return vectors == Vectors::full ? a.shape[axis] : shorter_side(a); };
  return {
      values, {matrices(a, a.shape[-2], count(-2)), a.dtype}, {matrices(a, count(-1), a.shape[-1]), a.dtype}};
}

ResultSpecs row_order_results(const Op& op, Specs inputs) {
  return {{with_size(inputs[0]->shape, -1, op.parameters[0]), DType::i64}};
}

ResultSpecs transposed_results(const Op& /*op*/, Specs inputs) {
  const TensorSpec& a = *inputs[0];
  return {{matrices(a, a.shape[-1], a.shape[-2]), a.dtype}};
}

/// The result is x itself, and inherits the check of a gather that is out of range after a failure.
AnyTensors compute_check(const Op& op, AnyTensors& inputs) {
  const auto& [name, text] = *std::bit_cast<const Complaint*>(static_cast<std::intptr_t>(op.parameters[0]));
  const AnyTensor info = flatten(inputs[1], 0, -1);
  const AnyTensor place = cast(first_where(differs(info, 0)), DType::i64);
  const AnyTensor zero = run(ops::Gather{.caller = name, .complaint = text},
                             full_like(inputs[0], 0, Shape{1}), reshape(place, {1}));
  if (!runs_kernels(zero.executor())) return {inputs[0] + reshape(zero, {})};
  runtime::ArrayRef alias = alias_of(static_cast<const runtime::Array&>(*inputs[0].handle()));
  alias->checks = static_cast<const runtime::Array&>(*zero.handle()).checks;
  return AnyTensors::of(AnyTensor(std::move(alias), zero.executor()));
}

constexpr PrimitiveRules cholesky_rules{"cholesky", like_last_with_info, compute_cholesky,
                                        cholesky_gradients};
constexpr PrimitiveRules lu_rules{"lu", lu_results, compute_lu, lu_gradients};
constexpr PrimitiveRules qr_rules{"qr", qr_results, compute_qr, qr_gradients};
constexpr PrimitiveRules eigh_rules{"eigh", eigh_results, compute_eigh, eigh_gradients};
constexpr PrimitiveRules svd_rules{"svd", svd_results, compute_svd, svd_gradients};
constexpr PrimitiveRules substitution_rules{.name = "solve_triangular",
                                            .results = like_last,
                                            .compute = compute_substitution,
                                            .gradients = substitution_gradients,
                                            .maps_columns = true};
constexpr PrimitiveRules solution_rules{.name = "solve",
                                        .results = like_last_with_info,
                                        .compute = compute_solution,
                                        .gradients = solution_gradients,
                                        .maps_columns = true};
constexpr PrimitiveRules row_order_rules{"lu_unpack", row_order_results, compute_row_order};
constexpr PrimitiveRules pseudo_inverse_rules{"pinv", transposed_results, compute_pseudo_inverse,
                                              pseudo_inverse_gradients};
constexpr PrimitiveRules exponential_rules{"matrix_exp", like_last, compute_exponential,
                                           exponential_gradients};
constexpr PrimitiveRules check_rules{
    .name = "check",
    .results = [](const Op& /*op*/, Specs inputs) { return ResultSpecs{*inputs[0]}; },
    .compute = compute_check,
    .gradients = [](const Op& /*op*/,
                    const PrimitiveGradient& given) { return AnyTensors{given.gradients[0]}; },
    .is_linear = true,
    .reports_faults = true};

AnyTensors run_with(const PrimitiveRules& rules, auto parameter, AnyTensors inputs) {
  return run_primitive({&rules, {static_cast<std::int64_t>(parameter)}}, std::move(inputs));
}

}  // namespace

AnyTensors cholesky_of(const AnyTensor& a) { return run_with(cholesky_rules, 0, {a}); }
AnyTensors lu_of(const AnyTensor& a) { return run_with(lu_rules, 0, {a}); }
AnyTensors qr_of(const AnyTensor& a, Vectors vectors) { return run_with(qr_rules, vectors, {a}); }
AnyTensors eigh_of(const AnyTensor& a, Vectors vectors) { return run_with(eigh_rules, vectors, {a}); }
AnyTensors svd_of(const AnyTensor& a, Vectors vectors) { return run_with(svd_rules, vectors, {a}); }
AnyTensors solution_of(const AnyTensor& a, const AnyTensor& b) { return run_with(solution_rules, 0, {a, b}); }
AnyTensor row_order(const AnyTensor& swaps, std::int64_t rows) {
  return run_with(row_order_rules, rows, {swaps})[0];
}
AnyTensor exponential_of(const AnyTensor& a) { return run_with(exponential_rules, 0, {a})[0]; }

AnyTensor substituted(const AnyTensor& a, Triangle triangle, const AnyTensor& b) {
  return run_with(substitution_rules, triangle, {a, b})[0];
}

AnyTensor pseudo_inverse_of(const AnyTensor& a, double atol, double rtol) {
  return run_primitive(
      {&pseudo_inverse_rules, {std::bit_cast<std::int64_t>(atol), std::bit_cast<std::int64_t>(rtol)}},
      {a})[0];
}

AnyTensor unless_failed(const AnyTensor& x, const AnyTensor& info, const Complaint& complaint) {
  return run_with(check_rules, std::bit_cast<std::intptr_t>(&complaint), {x, info})[0];
}

AnyTensor product(const AnyTensor& a, const AnyTensor& b) {
  constexpr std::int64_t most_terms = 64;
  const bool is_tiny =
      a.shape()[-2] * a.shape()[-1] * b.shape()[-1] <= most_terms && std::max(a.rank(), b.rank()) < max_rank;
  // The CPU's direct product beats a nest of such short rows.
  return is_tiny && fuses(a.executor()) && !a.executor().is_synchronous()
             ? sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2)
             : matmul(a, b);
}

AnyTensor first_where(const AnyTensor& flags) {
  const std::int64_t length = flags.shape()[-1];
  if (length == 0) return full(flags.executor(), {drop_axis(flags.shape(), flags.rank() - 1), DType::i32}, 0);
  return cast(amin(where(flags, iota(flags.executor(), length) + 1, length + 1), -1) % (length + 1),
              DType::i32);
}

AnyTensor stand_in_pivots(const AnyTensor& factors) {
  AnyTensor pivots = abs(stop_gradient(diagonal_of(factors)));
  if (pivots.shape()[-1] == 0) return pivots;
  const AnyTensor largest = amax(pivots, -1, true);
  return where(equal(pivots, 0), where(equal(largest, 0), 1, largest) * epsilon_of(factors.dtype()), 0);
}

}  // namespace kiln::detail::linalg
