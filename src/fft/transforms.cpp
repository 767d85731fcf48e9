#include "kiln/fft/transforms.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "fft/primitive.hpp"
#include "kiln/core/layout.hpp"
#include "ops/complex.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail::fft {
namespace {

using kiln::fft::Norm;

constexpr std::array names{"fft", "ifft", "rfft", "irfft", "hfft", "ihfft"};

AnyTensor resized(const AnyTensor& x, int axis, std::int64_t length) {
  const std::int64_t given = x.shape()[axis];
  return length <= given ? slice(x, axis, 0, length, 1)
                         : joined({x, full_like(x, 0, with_size(x.shape(), axis, length - given))}, axis);
}

AnyTensor along(Problem::Kind kind, const AnyTensor& x, int axis, std::int64_t length) {
  const AnyTensor lines =
      moved(resized(x, axis, kind == Problem::Kind::real_inverse ? length / 2 + 1 : length), axis, -1);
  const AnyTensor given =
      kind == Problem::Kind::real_forward ? lines : cast(lines, complex_type(lines.dtype()));
  // The batch is one axis, which leaves room for that of the pairs.
  const AnyTensor result = transformed(
      {kind, length}, reshape(given, {with_size(lines.shape(), -1, 1).numel(), lines.shape()[-1]}));
  return moved(reshape(result, with_size(lines.shape(), -1, result.shape()[-1])), -1, axis);
}

/// The axes of a transform, and the length of the signal along each.
std::pair<Axes, Sizes> resolve(std::string_view op, const Shape& shape, const Sizes& sizes, const Axes& dims,
                               bool has_half_input) {
  const int count = dims.rank() > 0 ? dims.rank() : sizes.rank() > 0 ? sizes.rank() : shape.rank();
  if (count == 0 || count > shape.rank() || (sizes.rank() > 0 && sizes.rank() != count))
    fail("{}: the sizes {} and the axes {} do not fit the shape {}", op, sizes, dims, shape);
  axis_set(op, dims, shape);
  Axes axes;
  Sizes lengths;
  for (int i = 0; i < count; ++i) {
    axes.push_back(wrap_axis(op, dims.rank() > 0 ? dims[i] : i - count, shape));
    const std::int64_t own = shape[static_cast<int>(axes[i])];
    lengths.push_back(sizes.rank() > 0 && sizes[i] != -1 ? sizes[i]
                      : has_half_input && i == count - 1 ? 2 * (own - 1)
                                                         : own);
    if (lengths[i] < 1)
      fail("{}: expected at least one point along axis {} of {}, got {}", op, axes[i], shape, lengths[i]);
  }
  return {axes, lengths};
}

}  // namespace

AnyTensor transform(Kind kind, const AnyTensor& x, const Sizes& sizes, const Axes& dims, Norm norm) {
  const std::string_view op = names.at(static_cast<std::size_t>(kind));
  const bool takes_real = kind == Kind::real_forward || kind == Kind::hermitian_inverse;
  const bool gives_real = kind == Kind::real_inverse || kind == Kind::hermitian_forward;
  if (takes_real && is_complex(x.dtype())) fail("{}: expected a real tensor, got {}", op, x.dtype());
  const auto [axes, lengths] = resolve(op, x.shape(), sizes, dims, gives_real);

  // A Hermitian transform is the opposite real one of the conjugate.
  AnyTensor y = widen(as_inexact(decode(x)));
  if (kind == Kind::hermitian_forward) y = conj(y);
  const auto last = static_cast<int>(axes[-1]);
  if (takes_real) y = along(Problem::Kind::real_forward, y, last, lengths[-1]);
  for (int i = axes.rank() - (takes_real || gives_real ? 1 : 0); i-- > 0;)
    y = along(gives_real || kind == Kind::inverse ? Problem::Kind::inverse : Problem::Kind::forward, y,
              static_cast<int>(axes[i]), lengths[i]);
  if (gives_real) y = along(Problem::Kind::real_inverse, y, last, lengths[-1]);
  if (kind == Kind::hermitian_inverse) y = conj(y);

  const bool is_inverse =
      kind == Kind::inverse || kind == Kind::real_inverse || kind == Kind::hermitian_inverse;
  const auto points = static_cast<double>(lengths.numel());
  if (norm == Norm::ortho) return y / std::sqrt(points);
  return is_inverse == (norm == Norm::backward) ? y / points : y;
}

AnyTensor shift(const AnyTensor& x, const Axes& dims, int direction) {
  if (x.rank() == 0) return x;
  const Axes axes = dims.rank() > 0 ? dims : row_major(x.rank());
  Sizes shifts;
  for (const std::int64_t axis : axes) shifts.push_back(direction * (size(x, axis) / 2));
  return roll(x, shifts, axes);
}

AnyTensor frequencies(Executor& executor, std::int64_t count, double spacing, bool is_half,
                      std::optional<DType> dtype) {
  if (count < 1) fail("fftfreq: expected at least one point, got {}", count);
  const AnyTensor places = iota(executor, is_half ? count / 2 + 1 : count);
  const AnyTensor signed_places = is_half ? places : where(places * 2 < count, places, places - count);
  const DType result = dtype.value_or(DType::f32);
  return cast(cast(signed_places, compute_type(result)) / (static_cast<double>(count) * spacing), result);
}

}  // namespace kiln::detail::fft
