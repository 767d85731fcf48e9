#include "kiln/nn/init.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <numbers>
#include <numeric>
#include <utility>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/tensor/random.hpp"
#include "kiln/tensor/saved_state.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"
#include "tensor/cell_state.hpp"

namespace kiln {
namespace {
constinit thread_local bool is_skipping = false;
}

nn::SkipInit::SkipInit() : was_skipping_(std::exchange(is_skipping, true)) {}

nn::SkipInit::~SkipInit() { is_skipping = was_skipping_; }

namespace detail {
namespace {

using Distribution = ops::Random::Distribution;

AnyTensor draw(Executor& executor, const TensorSpec& spec, Distribution distribution) {
  return random(executor, {{spec.shape, compute_type(spec.dtype)}, distribution});
}

using Make = std::function<AnyTensor(Executor&, const TensorSpec&)>;

/// The copies of a field share the returned initializer, and so get the same numbers.
Initializer deferred(Make make) {
  struct Shared {
    Mutex mutex;
    AnyTensor value;
  };
  return std::make_shared<Initializer::element_type>(
      [make = std::move(make), shared = std::make_shared<Shared>()](const AnyTensor& placeholder) {
        const std::scoped_lock lock(shared->mutex);
        AnyTensor value =
            shared->value.defined() ? shared->value : make(placeholder.executor(), placeholder.spec());
        // Compute the value now, so that it cannot fail after the cell has been read.
        shared->value = conformed(value, placeholder.executor(), placeholder.dtype());
        return shared->value;
      });
}

/// Gives the cell what `make` returns: now, or under `SkipInit` when it is first read.
void assign(const AnyCell& cell, Make make) {
  if (is_skipping) {
    LockedCell(cell).initializer() = deferred(std::move(make));
    return;
  }
  const auto [executor, spec] = [&] {
    const LockedCell locked(cell);
    return std::pair(&locked.value().executor(), locked.value().spec());
  }();
  const AnyTensor value = make(*executor, spec);
  // `AnyCell::set` keeps the old value as a fallback, which would compute the layer's default weights too.
  cell_observer != nullptr ? cell.set(value) : LockedCell(cell).set(value);
}

/// Sets the cell to `shape_draws(draws)`. Under `SkipInit`, `shape_draws` runs after this call has returned.
void fill(std::string_view op, const AnyCell& cell, Distribution distribution,
          std::function<AnyTensor(AnyTensor)> shape_draws) {
  const DType dtype = spec_of(cell).dtype;
  if (!is_floating(dtype)) fail("init::{}: expected a floating dtype, got {}", op, dtype);
  assign(cell, [distribution, shape = std::move(shape_draws)](Executor& executor, const TensorSpec& spec) {
    return cast(shape(draw(executor, spec, distribution)), spec.dtype);
  });
}

struct Fans {
  double in;
  double out;
};

Fans fans_of(std::string_view op, const AnyCell& cell) {
  const Shape shape = spec_of(cell).shape;
  if (shape.rank() < 2) fail("init::{}: expected a weight with at least 2 axes, got {}", op, shape);
  const auto at_least_one = [](std::int64_t count) {
    return static_cast<double>(std::max<std::int64_t>(count, 1));
  };
  return {at_least_one(fan_in_of(shape)), at_least_one(drop_axis(shape, 1).numel())};
}

void init_with_deviation(const AnyCell& cell, double deviation, bool is_normal) {
  if (is_normal) return init_normal(cell, 0, deviation);
  init_uniform(cell, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

/// Winitzki's approximation, refined by two Newton steps.
AnyTensor inverse_erf(const AnyTensor& y) {
  constexpr double a = 0.147;
  const AnyTensor logarithm = map(Fn::log1p, -square(y));
  const AnyTensor middle = 2 / (std::numbers::pi * a) + logarithm / 2;
  AnyTensor x = map(Fn::sign, y) * sqrt(map(Fn::relu, sqrt(square(middle) - logarithm / a) - middle));
  for (int i = 0; i < 2; ++i) x = x - (map(Fn::erf, x) - y) * exp(square(x)) / (2 * std::numbers::inv_sqrtpi);
  return x;
}

/// Gram-Schmidt, which turns normally distributed vectors into a uniformly distributed orthonormal set.
void orthonormalize(std::span<double> vectors, std::size_t length) {
  for (std::size_t start = 0; start < vectors.size(); start += length) {
    const std::span<double> next = vectors.subspan(start, length);
    const auto dot = [&](const double* other) {
      return std::transform_reduce(next.begin(), next.end(), other, 0.0);
    };
    for (const double* done = vectors.data(); done != next.data(); done += length) {
      const double along = dot(done);
      for (std::size_t i = 0; i < length; ++i) next[i] -= along * done[i];
    }
    const double norm = std::sqrt(dot(next.data()));
    for (double& element : next) element /= norm;
  }
}

}  // namespace

Initial Maker::constant(const Shape& shape, double value) const {
  check_spec(layer, {shape, dtype});
  if (!is_floating(dtype)) fail("{}: expected a floating dtype, got {}", layer, dtype);
  return {is_skipping ? expand(full(executor, {{}, dtype}, value), shape)
                      : full(executor, {shape, dtype}, value)};
}

Initial Maker::uniform(const Shape& shape, std::int64_t fan_in) const {
  AnyTensor zeros = constant(shape, 0).value;
  const double bound = fan_in == 0 ? 0 : 1 / std::sqrt(static_cast<double>(fan_in));
  if (is_skipping) return {std::move(zeros), bound};
  return {cast(draw(executor, zeros.spec(), Distribution::uniform) * (2 * bound) - bound, dtype)};
}

std::int64_t fan_in_of(const Shape& weight) { return drop_axis(weight, 0).numel(); }

void init_constant(const AnyCell& cell, double value) {
  assign(cell, [value](Executor& executor, const TensorSpec& spec) { return full(executor, spec, value); });
}

void init_uniform(const AnyCell& cell, double low, double high) {
  if (!(low <= high)) fail("init::uniform: expected a <= b, got {} and {}", low, high);
  fill("uniform", cell, Distribution::uniform,
       [=](AnyTensor x) { return std::move(x) * (high - low) + low; });
}

void init_normal(const AnyCell& cell, double mean, double deviation) {
  if (!(deviation >= 0)) fail("init::normal: expected a std of at least 0, got {}", deviation);
  fill("normal", cell, Distribution::normal, [=](AnyTensor x) { return std::move(x) * deviation + mean; });
}

void init_trunc_normal(const AnyCell& cell, double mean, double deviation, double low, double high) {
  if (!(deviation > 0 && low < high))
    fail("init::trunc_normal: expected a positive std and a < b, got {}, {} and {}", deviation, low, high);
  const double unit = deviation * std::numbers::sqrt2;
  const auto share = [=](double bound) {
    return std::clamp(std::erf((bound - mean) / unit), -0.9999999, 0.9999999);
  };
  fill("trunc_normal", cell, Distribution::uniform, [=](AnyTensor x) {
    return clamp(inverse_erf(std::move(x) * (share(high) - share(low)) + share(low)) * unit + mean, low,
                 high);
  });
}

void init_embedding(const AnyCell& weight, std::optional<std::int64_t> padding_idx) {
  const std::int64_t rows = spec_of(weight).shape[0];
  if (padding_idx && (*padding_idx < -rows || *padding_idx >= rows))
    fail("Embedding: padding_idx {} is out of range for {} rows", *padding_idx, rows);
  fill("normal", weight, Distribution::normal, [=](const AnyTensor& x) {
    return padding_idx ? where(equal(positions_along(x, 0), (*padding_idx + rows) % rows), 0, x) : x;
  });
}

void init_xavier(const AnyCell& cell, double gain, bool is_normal) {
  const Fans fans = fans_of("xavier", cell);
  init_with_deviation(cell, gain * std::sqrt(2 / (fans.in + fans.out)), is_normal);
}

void init_kaiming(const AnyCell& cell, const nn::init::KaimingOptions& options, bool is_normal) {
  const Fans fans = fans_of("kaiming", cell);
  init_with_deviation(
      cell, std::sqrt(2 / (1 + options.a * options.a) / (options.fan_out ? fans.out : fans.in)), is_normal);
}

void init_orthogonal(const AnyCell& cell, double gain) {
  fans_of("orthogonal", cell);
  fill("orthogonal", cell, Distribution::normal, [gain](const AnyTensor& draws) {
    const std::int64_t rows = draws.shape()[0];
    const std::int64_t columns = fan_in_of(draws.shape());
    const Shape vectors{std::min(rows, columns), std::max(rows, columns)};
    std::vector<double> values = host_vector<double>(vectors.numel());
    download(draws, DType::f64, std::as_writable_bytes(std::span(values)));
    orthonormalize(values, vectors[1]);
    AnyTensor matrix =
        upload(draws.executor(), {vectors, draws.dtype()}, DType::f64, std::as_bytes(std::span(values)));
    return reshape(rows > columns ? transpose(std::move(matrix), 0, 1) : matrix, draws.shape()) * gain;
  });
}

}  // namespace detail
}  // namespace kiln
