#include "functions/resample.hpp"

#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/composite/resample.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// Two gigabytes of tables.
constexpr std::int64_t most_terms = std::int64_t{1} << 27;

Shape split_axis(const Shape& shape, int axis, std::int64_t outer, std::int64_t inner) {
  return insert_axis(with_size(shape, axis, inner), axis, outer);
}

template <class T>
AnyTensor upload_table(Executor& executor, const std::vector<T>& table, const TensorSpec& spec) {
  return upload(executor, spec, dtype_of<T>, std::as_bytes(std::span(table)));
}

}  // namespace

Resampling::Resampling(std::string_view op, std::int64_t inputs, std::int64_t outputs, std::int64_t taps)
    : inputs_(inputs), outputs_(outputs), taps_(taps) {
  if (outputs > most_terms / taps)
    fail("{}: expected at most 2^27 terms along an axis, got {} outputs of {} each", op, outputs, taps);
  positions_ = host_vector<std::int64_t>(static_cast<std::size_t>(outputs * taps));
  std::ranges::fill(positions_, absent_term);
  weights_ = host_vector<double>(positions_.size());
}

void Resampling::set(std::int64_t output, std::int64_t tap, std::int64_t input, double weight) {
  // A term of weight zero must not turn an infinite element into NaN.
  if (weight == 0) return;
  positions_[tap * outputs_ + output] = std::clamp<std::int64_t>(input, 0, inputs_ - 1);
  weights_[tap * outputs_ + output] = weight;
}

bool Resampling::repeats() const {
  if (taps_ != 1 || outputs_ % inputs_ != 0) return false;
  std::int64_t output = 0;
  return std::ranges::all_of(positions_,
                             [&](std::int64_t input) { return input == output++ / (outputs_ / inputs_); });
}

AnyTensor Resampling::apply(AnyTensor x, int axis) const {
  const TensorSpec spec = x.spec();
  Executor& executor = x.executor();
  // Plain repetition is a view, which fuses, and whose gradient is a sum rather than a scatter.
  if (repeats()) {
    const Shape shape = with_size(spec.shape, axis, outputs_);
    return reshape(
        expand(unsqueeze(std::move(x), axis + 1), split_axis(shape, axis, inputs_, outputs_ / inputs_)),
        shape);
  }
  if (taps_ == 1)
    return index_select(std::move(x), axis, upload_table(executor, positions_, {outputs_, DType::i64}));
  return resample(std::move(x), axis, upload_table(executor, positions_, {{taps_, outputs_}, DType::i64}),
                  upload_table(executor, weights_, {{taps_, outputs_}, spec.dtype}));
}

AnyTensor adaptive_mean(std::string_view op, AnyTensor x, int axis, std::int64_t outputs) {
  const Shape shape = x.shape();
  const std::int64_t inputs = shape[axis];
  if (outputs == inputs) return x;
  if (outputs == 0) return slice(std::move(x), axis, 0, 0, 1);
  if (inputs % outputs == 0) {
    return reduce(ops::Reduce::Kind::mean,
                  reshape(std::move(x), split_axis(shape, axis, outputs, inputs / outputs)), axis + 1, false);
  }
  Resampling means(op, inputs, outputs, ceil_div(inputs, outputs) + 1);
  for (std::int64_t output = 0; output < outputs; ++output) {
    const std::int64_t first = output * inputs / outputs;
    const std::int64_t count = ceil_div((output + 1) * inputs, outputs) - first;
    for (std::int64_t tap = 0; tap < count; ++tap)
      means.set(output, tap, first + tap, 1 / static_cast<double>(count));
  }
  return means.apply(std::move(x), axis);
}

}  // namespace kiln::detail
