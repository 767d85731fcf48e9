// The linear recurrence in chunks: a masked product within each, and a state that is carried between them.
#include "ops/composite/recurrence.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "kiln/ops/elementwise.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

constexpr std::int64_t shortest_chunk = 32;
constexpr std::int64_t longest_chunk = 1024;

AnyTensor flipped(AnyTensor matrices) { return transpose(std::move(matrices), -2, -1); }

AnyTensor scaled(AnyTensor x, const AnyTensor& weights) {
  if (!weights.defined()) return x;
  const DType dtype = x.dtype();
  return std::move(x) * cast(weights, dtype);
}

/// `sums + weighted_product(a, b, weights)`. In a half type, fusion must round the product first and so
/// leaves the addition to a separate kernel. This op may skip that rounding, and passes `sums` as the addend.
AnyTensor add_weighted_product(AnyTensor sums, AnyTensor a, AnyTensor b, const AnyTensor& weights) {
  if (!is_half(sums.dtype()) || (weights.defined() && a.shape()[-1] >= b.shape()[-1]))
    return std::move(sums) + weighted_product(std::move(a), std::move(b), weights);
  return run(ops::Matmul{}, scaled(std::move(a), weights), std::move(b), std::move(sums));
}

double binomial(int n, int k) { return k == 0 ? 1 : binomial(n - 1, k - 1) * n / k; }

/// The candidate chunk lengths for a query and a value of these shapes, by increasing estimated cost.
std::vector<std::int64_t> chunk_lengths(const Shape& query, const Shape& value) {
  std::vector<std::int64_t> lengths{shortest_chunk};
  while (lengths.back() < std::min(query[2], longest_chunk)) lengths.push_back(2 * lengths.back());

  // Costs per step, in multiply-adds. They include the memory traffic of a score or of a state's element.
  constexpr double score_cost = 64;
  constexpr double state_cost = 256;
  const auto features = static_cast<double>(query[3] + value[3]);
  const double state = static_cast<double>(query[3]) * static_cast<double>(value[3]);
  std::ranges::sort(lengths, {}, [&](std::int64_t most) {
    const auto length = static_cast<double>(std::min(most, query[2]));
    const double carrying = most < query[2] ? state * (2 + state_cost / length) : 0;
    return std::pair(length * (features + score_cost) + carrying, most);
  });
  return lengths;
}

/// The steps, cut into chunks of one length. Tensors have the chunks on axis 2, and their steps on axis 3.
class Chunks {
 public:
  Chunks(const ops::Recurrence& op, const AnyTensors& inputs)
      : op_(op),
        steps_(inputs[0].shape()[2]),
        count_(std::max<std::int64_t>(ceil_div(steps_, most_steps(op, inputs)), 1)),
        length_(ceil_div(steps_, count_)),
        query_(cut(inputs[0])),
        key_(cut(inputs[1])),
        value_(cut(inputs[2])),
        decay_(op.has_decay ? inputs[3] : AnyTensor()),
        rows_(reshape(arange(query_.executor(), 0, length_, 1, compute_type(query_.dtype())),
                      {1, length_, 1})) {}

  AnyTensor result() const {
    AnyTensor sums = within_chunks();
    if (count_ > 1) sums = with_other_chunks(std::move(sums));
    const Shape shape = sums.shape();
    return slice(reshape(std::move(sums), {shape[0], shape[1], count_ * length_, shape[4]}), 2, 0, steps_, 1);
  }

 private:
  static std::int64_t most_steps(const ops::Recurrence& op, const AnyTensors& inputs) {
    return op.chunk > 0 ? op.chunk : chunk_lengths(inputs[0].shape(), inputs[2].shape()).front();
  }

  static AnyTensor with_zeros(AnyTensor x, std::int64_t count, bool are_first) {
    const AnyTensor zeros = full(x.executor(), {with_size(x.shape(), 2, count), x.dtype()}, 0);
    std::array parts{std::move(x), zeros};
    if (are_first) std::swap(parts[0], parts[1]);
    return cat(parts, 2);
  }

  /// Pads the last chunk with zero steps, which contribute nothing in either direction.
  AnyTensor cut(AnyTensor x) const {
    const Shape shape = x.shape();
    if (count_ * length_ > steps_) x = with_zeros(std::move(x), count_ * length_ - steps_, false);
    return reshape(std::move(x), {shape[0], shape[1], count_, length_, shape[3]});
  }

  AnyTensor weights(const AnyTensor& lags, int order, double factor = 1) const {
    if (!decay_.defined()) return {};
    AnyTensor plain = decay_weights(decay_, lags, order);
    return factor == 1 ? plain : std::move(plain) * factor;
  }

  AnyTensor within_chunks() const {
    const AnyTensor lags = op_.is_reverse ? flipped(rows_) - rows_ : rows_ - flipped(rows_);
    const DType dtype = query_.dtype();
    // The mask and powers precede the product, or they would fuse and be recomputed for every score.
    const AnyTensor mask = decay_.defined() ? cast(lags, dtype) : map(Fn::gt, lags, 0);
    const AnyTensor powers =
        decay_.defined() ? cast(weights(map(Fn::relu, lags), op_.order), dtype) : AnyTensor();
    AnyTensor scores = matmul(query_, flipped(key_));
    // Masking selects instead of multiplying, since zero times a non-finite score is NaN.
    scores = decay_.defined() ? map(Fn::masked_mul, std::move(scores), powers, mask)
                              : where(mask, std::move(scores), 0);
    using Triangle = ops::Matmul::Triangle;
    return run(ops::Matmul{.triangle = op_.is_reverse ? Triangle::upper : Triangle::lower}, std::move(scores),
               value_);
  }

  /// The state that each chunk starts from, given what each adds to it.
  AnyTensor carried(AnyTensor updates, const AnyTensor& whole_chunk) const {
    AnyTensor after;
    if (decay_.defined()) {
      AnyTensor factors = expand(weights(whole_chunk, 0), updates.shape());
      after =
          run(ops::Scan{ops::Scan::Kind::linear, 2, op_.is_reverse}, std::move(factors), std::move(updates));
    } else {
      after = run(ops::Scan{ops::Scan::Kind::sum, 2, op_.is_reverse}, std::move(updates));
    }
    const std::int64_t first = op_.is_reverse ? 1 : 0;
    return with_zeros(slice(std::move(after), 2, first, first + count_ - 1, 1), 1, !op_.is_reverse);
  }

  /// A lag across chunks has three parts: key to chunk border, whole chunks, and border to query. The decay
  /// is the product of three powers, so its derivatives follow Leibniz's rule, with a state for each order.
  AnyTensor with_other_chunks(AnyTensor sums) const {
    const AnyTensor to_end = length_ - rows_;
    const AnyTensor& key_lags = op_.is_reverse ? rows_ : to_end;
    const AnyTensor& query_lags = op_.is_reverse ? to_end : rows_;
    const AnyTensor whole_chunk = slice(to_end, 1, 0, 1, 1);
    std::vector<AnyTensor> states;
    for (int order = 0; order <= op_.order; ++order) {
      AnyTensor updates = widen(weighted_outer_sum(key_, value_, weights(key_lags, order)));
      for (int i = 1; i <= order; ++i)
        updates = std::move(updates) + weights(whole_chunk, i, binomial(order, i)) * states[order - i];
      states.push_back(carried(std::move(updates), whole_chunk));
      sums = add_weighted_product(std::move(sums), query_, cast(states.back(), query_.dtype()),
                                  weights(query_lags, op_.order - order, binomial(op_.order, order)));
    }
    return sums;
  }

  ops::Recurrence op_;
  std::int64_t steps_;
  std::int64_t count_;
  std::int64_t length_;
  AnyTensor query_;
  AnyTensor key_;
  AnyTensor value_;
  AnyTensor decay_;
  /// Each step's place in its chunk, [1, length, 1].
  AnyTensor rows_;
};

}  // namespace

AnyTensor decay_weights(const AnyTensor& decay, const AnyTensor& lags, int order) {
  const AnyTensor bases = reshape(decay, line_shape(lags.rank() + 1, 0, decay.shape()[0]));
  AnyTensor weights = map(Fn::pow, bases, order == 0 ? lags : map(Fn::relu, lags - order));
  for (int i = 0; i < order; ++i) weights = std::move(weights) * (lags - i);
  // Tiny weights become zero, as subnormals are slow on a CPU. Their gradient stays: at a decay of 0 it is 1.
  const double negligible = std::ldexp(1, decay.dtype() == DType::f64 ? -900 : -100);
  return weights - run(ops::Detach{}, where(map(Fn::lt, map(Fn::abs, weights), negligible), weights, 0));
}

AnyTensor weighted_outer_sum(AnyTensor a, AnyTensor b, const AnyTensor& weights) {
  AnyTensor& smaller = a.shape()[-1] < b.shape()[-1] ? a : b;
  smaller = scaled(std::move(smaller), weights);
  return matmul(flipped(std::move(a)), std::move(b));
}

AnyTensor weighted_product(AnyTensor a, AnyTensor b, const AnyTensor& weights) {
  if (a.shape()[-1] < b.shape()[-1]) return matmul(scaled(std::move(a), weights), std::move(b));
  return scaled(matmul(std::move(a), std::move(b)), weights);
}

}  // namespace kiln::detail

namespace kiln::ops {

using namespace detail;

ResultSpecs Recurrence::results(Specs inputs) const { return {*inputs[2]}; }

AnyTensors Recurrence::define(AnyTensors& inputs) const {
  return AnyTensors::of(Chunks(*this, inputs).result());
}

// A lower bound: every variant multiplies each query by a state.
double Recurrence::multiply_adds(Specs inputs) const {
  return static_cast<double>(inputs[2]->shape.numel()) * static_cast<double>(inputs[0]->shape[3]);
}

std::string Recurrence::tuning_key() const {
  return fmt::format("{} order {}", is_reverse ? "reverse" : "forward", order);
}

std::vector<std::pair<std::string, Recurrence>> Recurrence::variants(Specs inputs) const {
  std::vector<std::pair<std::string, Recurrence>> all;
  for (const std::int64_t length : chunk_lengths(inputs[0]->shape, inputs[2]->shape))
    all.emplace_back(fmt::format("chunks/{}", length), *this).second.chunk = length;
  return all;
}

}  // namespace kiln::ops
