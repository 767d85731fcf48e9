#pragma once

#include <cstdint>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/operators.hpp"

// `p` is the order of a norm, and may be 0 or infinite. The gradient of a norm at zero is zero.
namespace kiln {
namespace detail {

AnyTensor vector_norm(const AnyTensor& x, double p, const Axes& dims, bool keepdim);
AnyTensor normalized_vectors(const AnyTensor& x, double p, std::int64_t dim, double eps);
AnyTensor renorm(const AnyTensor& x, double p, std::int64_t dim, double maxnorm);
AnyTensor cosine_similarity(const AnyTensor& a, const AnyTensor& b, std::int64_t dim, double eps);
AnyTensor pairwise_distance(const AnyTensor& a, const AnyTensor& b, double p, double eps, bool keepdim);
AnyTensor cdist(const AnyTensor& a, const AnyTensor& b, double p);
AnyTensor pdist(const AnyTensor& x, double p);

}  // namespace detail

/// The norm of the elements along `dims`, or of all.
template <class B>
Tensor<B> norm(const Tensor<B>& x, double p = 2, const Axes& dims = {}, bool keepdim = false) {
  return detail::forward<B>(detail::vector_norm, x, p, dims, keepdim);
}

/// The norm of `a - b`.
template <class B>
Tensor<B> dist(const Tensor<B>& a, const Tensor<B>& b, double p = 2) {
  return norm(a - b, p);
}

/// x divided by its norm along `dim`, or by `eps` if that is larger.
template <class B>
Tensor<B> normalize(const Tensor<B>& x, double p = 2, std::int64_t dim = 1, double eps = 1e-12) {
  return detail::forward<B>(detail::normalized_vectors, x, p, dim, eps);
}

/// x with each slice along `dim` scaled down to a norm of at most `maxnorm`.
template <class B>
Tensor<B> renorm(const Tensor<B>& x, double p, std::int64_t dim, double maxnorm) {
  return detail::forward<B>(detail::renorm, x, p, dim, maxnorm);
}

/// The cosine of the angle between the vectors along `dim`, whose norms count as at least `eps`.
template <class B>
Tensor<B> cosine_similarity(const Tensor<B>& a, const Tensor<B>& b, std::int64_t dim = 1, double eps = 1e-8) {
  return detail::forward<B>(detail::cosine_similarity, a, b, dim, eps);
}

/// The norm of `a - b + eps` along the last axis.
template <class B>
Tensor<B> pairwise_distance(const Tensor<B>& a, const Tensor<B>& b, double p = 2, double eps = 1e-6,
                            bool keepdim = false) {
  return detail::forward<B>(detail::pairwise_distance, a, b, p, eps, keepdim);
}

/// The distances [..., P, R] between the rows of a [..., P, M] and those of b [..., R, M]. For `p` 2, over 25
/// rows and over 16 columns it uses a matrix product, which is less accurate for near points.
template <class B>
Tensor<B> cdist(const Tensor<B>& a, const Tensor<B>& b, double p = 2) {
  return detail::forward<B>(detail::cdist, a, b, p);
}

/// The distances between the rows of a matrix, for each pair once.
template <class B>
Tensor<B> pdist(const Tensor<B>& x, double p = 2) {
  return detail::forward<B>(detail::pdist, x, p);
}

}  // namespace kiln
