#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/operators.hpp"

// `dims` and `keepdim` are as for `sum`. A function whose name starts with nan ignores NaN.
namespace kiln {

/// What a quantile between two elements is.
enum class QuantileInterpolation : std::uint8_t { linear, lower, higher, midpoint, nearest };

struct QuantileOptions {
  /// Without it, the tensor is flattened.
  std::optional<std::int64_t> dim = {};
  bool keepdim = false;
  QuantileInterpolation interpolation = QuantileInterpolation::linear;
};

namespace detail {

Picked kthvalue(const AnyTensor& x, std::int64_t k, std::int64_t dim, bool keepdim);
Picked commonest(const AnyTensor& x, std::int64_t dim, bool keepdim);
AnyTensor nansum(const AnyTensor& x, const Axes& dims, bool keepdim);
AnyTensor nanmean(const AnyTensor& x, const Axes& dims, bool keepdim);
AnyTensor cov(const AnyTensor& x, double correction);
AnyTensor corrcoef(const AnyTensor& x);
AnyTensor logcumsumexp(const AnyTensor& x, std::int64_t dim);
AnyTensor diff(const AnyTensor& x, std::int64_t n, std::int64_t dim, const AnyTensor& prepend,
               const AnyTensor& append);
AnyTensor median_of_all(const AnyTensor& x, bool ignores_nan);
Picked median_along(const AnyTensor& x, std::int64_t dim, bool keepdim, bool ignores_nan);
AnyTensor quantiles(const AnyTensor& x, const Operand& q, const QuantileOptions& options, bool ignores_nan);
Picked running_extreme(const AnyTensor& x, std::int64_t dim, bool largest);
AnyTensor trapezoids(const AnyTensor& y, const Operand& x, std::int64_t dim, bool is_running);

}  // namespace detail

/// The lower of the two middle elements, or NaN if there is one. Without `dim`, ties share the gradient.
template <class B>
Tensor<B> median(const Tensor<B>& x) {
  return detail::forward<B>(detail::median_of_all, x, false);
}
template <class B>
ValuesAndIndices<B> median(const Tensor<B>& x, std::int64_t dim, bool keepdim = false) {
  return detail::forward<B>(detail::median_along, x, dim, keepdim, false);
}
template <class B>
Tensor<B> nanmedian(const Tensor<B>& x) {
  return detail::forward<B>(detail::median_of_all, x, true);
}
template <class B>
ValuesAndIndices<B> nanmedian(const Tensor<B>& x, std::int64_t dim, bool keepdim = false) {
  return detail::forward<B>(detail::median_along, x, dim, keepdim, true);
}

/// The `k`-th smallest element, counted from 1.
template <class B>
ValuesAndIndices<B> kthvalue(const Tensor<B>& x, std::int64_t k, std::int64_t dim = -1,
                             bool keepdim = false) {
  return detail::forward<B>(detail::kthvalue, x, k, dim, keepdim);
}

/// The commonest element, the smallest of several, and its last position.
template <class B>
ValuesAndIndices<B> mode(const Tensor<B>& x, std::int64_t dim = -1, bool keepdim = false) {
  return detail::forward<B>(detail::commonest, x, dim, keepdim);
}

/// The quantiles `q` from 0 to 1. `q` is a number, or a tensor whose one axis comes first in the result.
template <class B, detail::OperandOn<B> Y>
Tensor<B> quantile(const Tensor<B>& x, const Y& q, const QuantileOptions& options = {}) {
  return detail::forward<B>(detail::quantiles, x, q, options, false);
}
template <class B, detail::OperandOn<B> Y>
Tensor<B> nanquantile(const Tensor<B>& x, const Y& q, const QuantileOptions& options = {}) {
  return detail::forward<B>(detail::quantiles, x, q, options, true);
}

/// The sum and the mean of the elements that are not NaN.
template <class B>
Tensor<B> nansum(const Tensor<B>& x, const Axes& dims = {}, bool keepdim = false) {
  return detail::forward<B>(detail::nansum, x, dims, keepdim);
}
template <class B>
Tensor<B> nanmean(const Tensor<B>& x, const Axes& dims = {}, bool keepdim = false) {
  return detail::forward<B>(detail::nanmean, x, dims, keepdim);
}

/// Pairs of two reductions, in the order of their names.
template <class B>
std::pair<Tensor<B>, Tensor<B>> aminmax(const Tensor<B>& x, const Axes& dims = {}, bool keepdim = false) {
  return {amin(x, dims, keepdim), amax(x, dims, keepdim)};
}
template <class B>
std::pair<Tensor<B>, Tensor<B>> var_mean(const Tensor<B>& x, const Axes& dims = {},
                                         const VarianceOptions& options = {}) {
  return {var(x, dims, options), mean(x, dims, options.keepdim)};
}
template <class B>
std::pair<Tensor<B>, Tensor<B>> std_mean(const Tensor<B>& x, const Axes& dims = {},
                                         const VarianceOptions& options = {}) {
  return {kiln::std(x, dims, options), mean(x, dims, options.keepdim)};
}

/// The covariances or the correlations of the rows of x, which are variables.
template <class B>
Tensor<B> cov(const Tensor<B>& x, double correction = 1) {
  return detail::forward<B>(detail::cov, x, correction);
}
template <class B>
Tensor<B> corrcoef(const Tensor<B>& x) {
  return detail::forward<B>(detail::corrcoef, x);
}

/// The running extreme along `dim`, and its last position so far.
template <class B>
ValuesAndIndices<B> cummax(const Tensor<B>& x, std::int64_t dim) {
  return detail::forward<B>(detail::running_extreme, x, dim, true);
}
template <class B>
ValuesAndIndices<B> cummin(const Tensor<B>& x, std::int64_t dim) {
  return detail::forward<B>(detail::running_extreme, x, dim, false);
}

/// `log(cumsum(exp(x)))`, without its overflow.
template <class B>
Tensor<B> logcumsumexp(const Tensor<B>& x, std::int64_t dim) {
  return detail::forward<B>(detail::logcumsumexp, x, dim);
}

/// The `n`-th differences of neighbours along `dim`, after `prepend` and `append` have been joined to x.
template <class B>
Tensor<B> diff(const Tensor<B>& x, std::int64_t n = 1, std::int64_t dim = -1, const Tensor<B>& prepend = {},
               const Tensor<B>& append = {}) {
  return detail::forward<B>(detail::diff, x, n, dim, prepend, append);
}

/// The integral of y by the trapezoidal rule, or the running one. `x` is the spacing, or a tensor of the
/// points.
template <class B, detail::OperandOn<B> Y>
Tensor<B> trapezoid(const Tensor<B>& y, const Y& x, std::int64_t dim = -1) {
  return detail::forward<B>(detail::trapezoids, y, x, dim, false);
}
template <class B, detail::OperandOn<B> Y>
Tensor<B> cumulative_trapezoid(const Tensor<B>& y, const Y& x, std::int64_t dim = -1) {
  return detail::forward<B>(detail::trapezoids, y, x, dim, true);
}

}  // namespace kiln
