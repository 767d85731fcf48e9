#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "core/elements.hpp"
#include "core/fail.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/ops/reductions.hpp"
#include "kiln/tensor/random.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

using Distribution = ops::Random::Distribution;

AnyTensor random_bits(Executor& executor, const Shape& shape) {
  return random(executor, {{shape, DType::i64}, Distribution::bits});
}

/// Refuses a dtype that cannot hold every integer from `low` to `high`.
void require_exact(std::string_view op, std::int64_t low, std::int64_t high, DType dtype) {
  bool holds = fits(low, dtype) && fits(high, dtype);
  if (dtype == DType::boolean) holds = low >= 0 && high <= 1;
  if (is_floating(dtype)) {
    const std::int64_t most = std::int64_t{1} << traits_of(dtype).digits;
    holds = low >= -most && high <= most;
  }
  if (!holds) fail("{}: {} does not hold every integer from {} to {}", op, dtype, low, high);
}

AnyTensor both(AnyTensor a, AnyTensor b) { return map(Fn::bitwise_and, std::move(a), std::move(b)); }

/// Weights or probabilities in their compute type and without their history.
AnyTensor as_chances(std::string_view op, AnyTensor x) {
  if (!is_floating(x.dtype())) fail("{}: expected a floating dtype, got {}", op, x.dtype());
  return widen(run(ops::Detach{}, std::move(x)));
}

/// Uniform integers below `limit` < 2^62: `limit` times a random fraction, multiplied in 31-bit digits.
AnyTensor random_below(const AnyTensor& limit, const Shape& shape) {
  const auto high = [](AnyTensor x) { return map(Fn::shift_right, std::move(x), 31); };
  const auto low = [](AnyTensor x) { return map(Fn::bitwise_and, std::move(x), 0x7FFF'FFFF); };
  const AnyTensor fraction = map(Fn::shift_right, random_bits(limit.executor(), shape), 1);
  return high(fraction) * high(limit) + high(high(fraction) * low(limit)) + high(low(fraction) * high(limit));
}

/// Inverse transform sampling: bisects the running sum of each row's weights for uniform draws.
AnyTensor draw_with_replacement(const AnyTensor& weights, std::int64_t count) {
  const std::int64_t classes = weights.shape()[-1];
  // The sum is in fixed point, since in f32 a small weight would vanish behind it and many GPUs have no f64.
  const double unit =
      std::ldexp(1.0, 62 - static_cast<int>(std::bit_width(static_cast<std::uint64_t>(classes))));
  const AnyTensor shares =
      cast(weights / reduce(ops::Reduce::Kind::max, weights, -1, true) * unit, DType::i64);
  const AnyTensor bounds = scan(ops::Scan::Kind::sum, shares, -1);
  const Shape shape = with_size(weights.shape(), -1, count);
  const AnyTensor darts = random_below(slice(bounds, -1, -1, {}, 1), shape);
  AnyTensor passed = full(weights.executor(), {shape, DType::i64}, 0);
  for (auto step = std::bit_floor(static_cast<std::uint64_t>(classes - 1)); step > 0; step /= 2) {
    const AnyTensor further = map(Fn::minimum, passed + step, classes - 1);
    passed = where(map(Fn::le, gather(bounds, -1, further - 1), darts), further, passed);
  }
  return passed;
}

/// The exponential race: the draws are the classes with the largest weight divided by an Exp(1) sample.
AnyTensor draw_without_replacement(const AnyTensor& weights, std::int64_t count) {
  const AnyTensor times = -map(Fn::log1p, -random(weights.executor(), {weights.spec()}));
  AnyTensor speeds =
      where(map(Fn::gt, weights, 0), log(weights) - log(times), -std::numeric_limits<double>::infinity());
  return run(ops::Argsort{weights.rank() - 1, count, true}, std::move(speeds));
}

}  // namespace

AnyTensor randint(Executor& executor, std::int64_t low, std::int64_t high, const TensorSpec& spec) {
  std::int64_t range = 0;
  if (low >= high || __builtin_sub_overflow(high, low, &range))
    fail("randint: expected high to exceed low by 1 to 2^63 - 1, got low {} and high {}", low, high);
  require_exact("randint", low, high - 1, spec.dtype);
  return cast(map(Fn::fmod, random_bits(executor, spec.shape), range) + low, spec.dtype);
}

AnyTensor randperm(Executor& executor, std::int64_t count, DType dtype) {
  check_spec("randperm", {{count}, dtype});
  if (count > 0) require_exact("randperm", 0, count - 1, dtype);
  return cast(argsort(random_bits(executor, {count}), 0, false), dtype);
}

AnyTensor bernoulli(AnyTensor probabilities) {
  const DType dtype = probabilities.dtype();
  const AnyTensor p = as_chances("bernoulli", std::move(probabilities));
  AnyTensor zero =
      zero_if_all(both(map(Fn::ge, p, 0), map(Fn::le, p, 1)), "bernoulli", "a probability is not in [0, 1]");
  return cast(map(Fn::lt, random(p.executor(), {p.spec()}) + std::move(zero), p), dtype);
}

AnyTensor multinomial(AnyTensor weights, std::int64_t count, bool replacement) {
  constexpr std::string_view op = "multinomial";
  weights = as_chances(op, std::move(weights));
  if (weights.rank() < 1 || weights.rank() > 2 || weights.shape()[-1] == 0)
    fail("multinomial: expected weights [classes] or [rows, classes] with a class, got {}", weights.shape());
  if (count < 1) fail("multinomial: expected a positive number of samples, got {}", count);
  if (!replacement && count > weights.shape()[-1])
    fail("multinomial: cannot draw {} of {} classes without replacement", count, weights.shape()[-1]);

  const AnyTensor valid = zero_if_all(both(map(Fn::ge, weights, 0), isfinite(weights)), op,
                                      "a weight is negative, infinite or NaN");
  const AnyTensor enough =
      zero_if_all(map(Fn::ge, sum(map(Fn::gt, weights, 0), -1) + valid, replacement ? 1 : count), op,
                  "a row has too few positive weights");
  return (replacement ? draw_with_replacement(weights, count) : draw_without_replacement(weights, count)) +
         enough;
}

AnyTensor sample_logits(AnyTensor logits, const SampleOptions& options) {
  constexpr std::string_view op = "sample_logits";
  using Kind = ops::Reduce::Kind;
  AnyTensor scores = as_chances(op, std::move(logits));
  if (scores.rank() < 1 || scores.shape()[-1] == 0)
    fail("{}: expected logits [..., classes] with a class, got {}", op, scores.shape());
  if (!(options.temperature >= 0 && std::isfinite(options.temperature)) || options.top_k < 0 ||
      !(options.top_p > 0 && options.top_p <= 1)) {
    fail(
        "{}: expected a temperature and a top_k of 0 or more, and a top_p above 0 and up to 1, got {}, {} "
        "and {}",
        op, options.temperature, options.top_k, options.top_p);
  }
  if (options.temperature == 0) return reduce(Kind::argmax, std::move(scores), -1, false);

  const std::int64_t classes = scores.shape()[-1];
  const std::int64_t kept = options.top_k == 0 ? classes : std::min(options.top_k, classes);
  AnyTensor order;
  if (kept < classes || options.top_p < 1) {
    order = run(ops::Argsort{scores.rank() - 1, kept, true}, scores);
    scores = gather(std::move(scores), -1, order);
  }
  const AnyTensor peak = reduce(Kind::max, scores, -1, true);
  const AnyTensor valid = zero_if_all(isfinite(peak), op, "a row has no finite maximum");
  // A temperature that rounds to 0 or to infinity would make NaN of the maximum or of a masked class.
  using Limits = std::numeric_limits<float>;
  scores = (scores - peak) / std::clamp<double>(options.temperature, Limits::min(), 1 / Limits::min());
  constexpr double never = -std::numeric_limits<double>::infinity();
  if (options.top_p < 1) {
    const AnyTensor chances = softmax(scores, -1, false);
    scores =
        where(map(Fn::lt, scan(ops::Scan::Kind::sum, chances, -1) - chances, options.top_p), scores, never);
  }
  // This is the Gumbel-max trick. A draw of 0 must not let a class win that has no chance.
  const AnyTensor times = -map(Fn::log1p, -random(scores.executor(), {scores.spec()}));
  AnyTensor drawn = reduce(Kind::argmax, scores - log(map(Fn::maximum, times, 0x1p-25)), -1, true);
  return squeeze(order.defined() ? gather(order, -1, std::move(drawn)) : std::move(drawn), -1) + valid;
}

}  // namespace kiln::detail
