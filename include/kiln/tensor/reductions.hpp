#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "kiln/ops/reductions.hpp"
#include "kiln/tensor/tensor.hpp"

// Each function reduces over `dims`, or over all axes if that is empty. With `keepdim` those axes stay, with
// size 1.
namespace kiln {

/// Elements that were picked along an axis, and their i64 positions there.
template <class B>
struct ValuesAndIndices {
  Tensor<B> values;
  Tensor<B> indices;
};

namespace detail {

/// An argument that would convert to an axis, but that the caller meant as a flag or a bound.
template <class T>
concept NoAxis = std::is_arithmetic_v<T> && !Count<T>;

template <class B>
Tensor<B> reduce(ops::Reduce::Kind kind, Tensor<B>& x, const Axes& dims, bool keepdim) {
  return typed<B>(reduce(kind, erase(std::move(x)), dims, keepdim));
}

template <class B>
ValuesAndIndices<B> typed_pair(Picked picked) {
  return {typed<B>(std::move(picked.values)), typed<B>(std::move(picked.indices))};
}

}  // namespace detail

/// The sum. Integers and bools give i64; half types accumulate in f32.
template <class B>
Tensor<B> sum(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::typed<B>(detail::reduce(ops::Reduce::Kind::sum, detail::take_cast_up(x), dims, keepdim));
}

/// The mean of a floating tensor.
template <class B>
Tensor<B> mean(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::mean, x, dims, keepdim);
}

/// The product. Integers and bools give i64.
template <class B>
Tensor<B> prod(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::typed<B>(detail::reduce(ops::Reduce::Kind::prod, detail::take_cast_up(x), dims, keepdim));
}

/// The options of `var` and `std`.
struct VarianceOptions {
  /// Subtracted from the number of elements to give the divisor: 1 for a sample, 0 for a population.
  double correction = 1;
  bool keepdim = false;
};

/// The variance of a floating tensor.
template <class B>
Tensor<B> var(Tensor<B> x, const Axes& dims = {}, const VarianceOptions& options = {}) {
  return detail::typed<B>(detail::variance(detail::erase(std::move(x)), dims, options.correction,
                                           options.keepdim, /*root=*/false));
}

/// The square root of `var`. Write `kiln::std`, since the bare name is also the namespace.
template <class B>
Tensor<B> std(Tensor<B> x, const Axes& dims = {}, const VarianceOptions& options = {}) {
  return detail::typed<B>(detail::variance(detail::erase(std::move(x)), dims, options.correction,
                                           options.keepdim, /*root=*/true));
}

/// `log(sum(exp(x)))`, without its overflow.
template <class B>
Tensor<B> logsumexp(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::typed<B>(detail::logsumexp(detail::take_cast_up(x), dims, keepdim));
}

/// The largest element, or NaN if there is one. Ties share the gradient evenly.
template <class B>
Tensor<B> amax(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::max, x, dims, keepdim);
}

/// The smallest element, or NaN if there is one. Ties share the gradient evenly.
template <class B>
Tensor<B> amin(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::min, x, dims, keepdim);
}

/// `amax` and `amin` of the whole tensor.
template <class B>
Tensor<B> max(Tensor<B> x) {
  return amax(std::move(x));
}
template <class B>
Tensor<B> min(Tensor<B> x) {
  return amin(std::move(x));
}

/// The elements at `argmax` or `argmin`, with their positions. Each gets the whole gradient, even in a tie.
template <class B>
ValuesAndIndices<B> max(Tensor<B> x, std::int64_t dim, bool keepdim = false) {
  return detail::typed_pair<B>(detail::extreme(detail::erase(std::move(x)), dim, keepdim, /*largest=*/true));
}
template <class B>
ValuesAndIndices<B> min(Tensor<B> x, std::int64_t dim, bool keepdim = false) {
  return detail::typed_pair<B>(detail::extreme(detail::erase(std::move(x)), dim, keepdim, /*largest=*/false));
}

/// The i64 position of the first largest element or NaN along `dim`; without `dim`, in the flattened tensor.
template <class B>
Tensor<B> argmax(Tensor<B> x, std::optional<std::int64_t> dim = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::argmax, x, dim ? Axes(*dim) : Axes(), keepdim);
}

/// The i64 position of the first smallest element or NaN along `dim`; without `dim`, in the flattened tensor.
template <class B>
Tensor<B> argmin(Tensor<B> x, std::optional<std::int64_t> dim = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::argmin, x, dim ? Axes(*dim) : Axes(), keepdim);
}

/// Deleted because the second argument is an axis. To compare with a number, use `maximum` or `minimum`.
template <class B>
void max(Tensor<B> x, detail::NoAxis auto dim) = delete;
template <class B>
void min(Tensor<B> x, detail::NoAxis auto dim) = delete;
template <class B>
void argmax(Tensor<B> x, detail::NoAxis auto dim) = delete;
template <class B>
void argmin(Tensor<B> x, detail::NoAxis auto dim) = delete;

/// Whether no element is zero.
template <class B>
Tensor<B> all(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::typed<B>(detail::all(detail::erase(std::move(x)), dims, keepdim));
}

/// Whether some element is not zero.
template <class B>
Tensor<B> any(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::typed<B>(detail::any(detail::erase(std::move(x)), dims, keepdim));
}

/// The running sum along `dim`. Integers and bools give i64; half types accumulate in f32 or better.
template <class B>
Tensor<B> cumsum(Tensor<B> x, std::int64_t dim) {
  return detail::typed<B>(detail::scan(ops::Scan::Kind::sum, detail::take_cast_up(x), dim));
}

/// The running product along `dim`, in the dtypes of `cumsum`.
template <class B>
Tensor<B> cumprod(Tensor<B> x, std::int64_t dim) {
  return detail::typed<B>(detail::scan(ops::Scan::Kind::product, detail::take_cast_up(x), dim));
}

}  // namespace kiln
