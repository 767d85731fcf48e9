#pragma once

#include <limits>

#include "core/fail.hpp"
#include "io/onnx/call.hpp"
#include "io/onnx/ops/table.hpp"
#include "kiln/ops/autocast.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/ops/indexing.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

// What the families of ops share. An op calls the compiled bodies of the public functions, and so it applies
// `cast_up` and `cast_down` where those do.
namespace kiln::detail::onnx {

using enum Operator::Kind;
using Reduce = ops::Reduce::Kind;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// A bit set of inputs, for `Operator`.
template <class... Indices>
constexpr std::uint32_t at(Indices... indices) {
  return ((1U << indices) | ...);
}

/// Casts the factors of a product, and its bias, to one dtype. They differ under `Autocast`, and where
/// `nn::to` has cast the weights but not the model's constants. A half type wins, so that no weight is
/// widened.
template <class... Rest>
void cast_alike(AnyTensor& first, Rest&... rest) {
  first = cast_down(std::move(first));
  ((rest = cast_down(std::move(rest))), ...);
  DType dtype = first.dtype();
  for (const AnyTensor* x : {&rest...}) {
    if (x->defined() && !is_half(dtype))
      dtype = is_half(x->dtype()) ? x->dtype() : promote_types(dtype, x->dtype());
  }
  for (AnyTensor* x : {&first, &rest...}) {
    if (x->defined()) *x = cast(std::move(*x), dtype);
  }
}

/// x in the dtype of `other`. An undefined x stays undefined.
inline AnyTensor like(const AnyTensor& other, AnyTensor x) {
  return x.defined() ? cast(std::move(x), other.dtype()) : x;
}

inline AnyTensor both(AnyTensor a, AnyTensor b) { return map(Fn::bitwise_and, std::move(a), std::move(b)); }
inline AnyTensor sigmoid(AnyTensor x) { return map(Fn::sigmoid, std::move(x)); }
inline AnyTensor tanh(AnyTensor x) { return map(Fn::tanh, std::move(x)); }

/// x with its axes from `axis` on merged into one, and those before into another.
inline AnyTensor as_matrix(AnyTensor x, int axis) {
  const Shape shape{sub_shape(x.shape(), 0, axis).numel(), sub_shape(x.shape(), axis, x.rank()).numel()};
  return reshape(std::move(x), shape);
}

/// The axes from `first` up to but not including `end`.
inline Axes axes_between(int first, int end) {
  Axes axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

/// An attribute that has `count` numbers, which are all `fallback` if it is absent.
inline Integers each_of(const Call& call, std::string_view name, int count, std::int64_t fallback) {
  Integers list = call.integers(name, Integers(count, fallback));
  if (std::ssize(list) != count)
    fail("expected {} numbers as the attribute {}, got {}", count, name, list.size());
  for (const std::int64_t number : list) {
    if (number < -(1 << 30) || number > 1 << 30)
      fail("expected numbers within 2^30 as the attribute {}, got {}", name, number);
  }
  return list;
}

/// Normalizes over the axes from `axis` on, as `layer_norm` does or as `rms_norm` does. The weight and the
/// bias are optional, and broadcast.
AnyTensor normalize_from(AnyTensor x, int axis, bool centres, double eps, AnyTensor weight, AnyTensor bias);

/// x with `before` and `after` positions added along an axis. Negative amounts cut.
inline AnyTensor pad_axis(AnyTensor x, int axis, std::int64_t before, std::int64_t after,
                          const PadOptions& options = {}) {
  if (before == 0 && after == 0) return x;
  // What is cut at one end may reach into what is added at the other.
  if (options.mode == PadMode::constant && std::max(before, after) > 0 &&
      std::min(before, after) < -x.shape()[axis]) {
    x = pad_axis(std::move(x), axis, std::max<std::int64_t>(before, 0), std::max<std::int64_t>(after, 0),
                 options);
    return pad_axis(std::move(x), axis, std::min<std::int64_t>(before, 0), std::min<std::int64_t>(after, 0));
  }
  Integers amounts(2 * static_cast<std::size_t>(x.rank() - axis));
  amounts.end()[-2] = before;
  amounts.back() = after;
  return pad(std::move(x), amounts, options);
}

}  // namespace kiln::detail::onnx
