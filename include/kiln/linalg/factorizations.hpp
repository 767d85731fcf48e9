#pragma once

#include <array>
#include <cstdint>

#include "kiln/array/forward.hpp"

namespace kiln {

namespace linalg {

/// Whether q is square, or has as many columns as the shorter side of a.
enum class QrMode : std::uint8_t { reduced, complete };

}  // namespace linalg

namespace detail::linalg {

using kiln::linalg::QrMode;

AnyTensor cholesky(const AnyTensor& a, bool upper);
std::array<AnyTensor, 2> cholesky_ex(const AnyTensor& a, bool upper);
std::array<AnyTensor, 2> lu_factor(const AnyTensor& a);
std::array<AnyTensor, 3> lu(const AnyTensor& a);
std::array<AnyTensor, 3> lu_unpack(const AnyTensor& factors, const AnyTensor& pivots);
std::array<AnyTensor, 2> qr(const AnyTensor& a, QrMode mode);
std::array<AnyTensor, 2> eigh(const AnyTensor& a, bool upper);
AnyTensor eigvalsh(const AnyTensor& a, bool upper);
std::array<AnyTensor, 3> svd(const AnyTensor& a, bool full_matrices);
AnyTensor svdvals(const AnyTensor& a);
AnyTensor det(const AnyTensor& a);
std::array<AnyTensor, 2> slogdet(const AnyTensor& a);
AnyTensor logdet(const AnyTensor& a);
AnyTensor matrix_exp(const AnyTensor& a);

}  // namespace detail::linalg

namespace linalg {

/// `info` is the order of the first leading minor that is not positive, or 0.
template <class B>
struct CholeskyResult {
  Tensor<B> factor;
  Tensor<B> info;
};

/// Both triangles in one matrix, and the i32 row, counted from 1, that each row was swapped with.
template <class B>
struct LuFactors {
  Tensor<B> factors;
  Tensor<B> pivots;
};

/// `a = p l u`, where l has ones on its diagonal.
template <class B>
struct Lu {
  Tensor<B> p;
  Tensor<B> l;
  Tensor<B> u;
};

template <class B>
struct Qr {
  Tensor<B> q;
  Tensor<B> r;
};

/// The values ascend, and the vectors are columns.
template <class B>
struct Eigh {
  Tensor<B> eigenvalues;
  Tensor<B> eigenvectors;
};

/// `a = u diag(s) vh`, where s descends.
template <class B>
struct Svd {
  Tensor<B> u;
  Tensor<B> s;
  Tensor<B> vh;
};

template <class B>
struct SignedLogarithm {
  Tensor<B> sign;
  Tensor<B> logabsdet;
};

/// The lower triangular `l` with `a = l l^T`, or its transpose. Only that triangle of a is read. A matrix
/// that is not positive definite is an `Error`, except for `cholesky_ex`.
template <class B>
Tensor<B> cholesky(const Tensor<B>& a, bool upper = false) {
  return detail::forward<B>(detail::linalg::cholesky, a, upper);
}
template <class B>
CholeskyResult<B> cholesky_ex(const Tensor<B>& a, bool upper = false) {
  return detail::forward_as<CholeskyResult<B>, B>(detail::linalg::cholesky_ex, a, upper);
}

/// The factorization with partial pivoting, packed or in three matrices.
template <class B>
LuFactors<B> lu_factor(const Tensor<B>& a) {
  return detail::forward_as<LuFactors<B>, B>(detail::linalg::lu_factor, a);
}
template <class B>
Lu<B> lu(const Tensor<B>& a) {
  return detail::forward_as<Lu<B>, B>(detail::linalg::lu, a);
}
template <class B>
Lu<B> lu_unpack(const Tensor<B>& factors, const Tensor<B>& pivots) {
  return detail::forward_as<Lu<B>, B>(detail::linalg::lu_unpack, factors, pivots);
}

/// An orthonormal q and an upper triangular r. They have a gradient if a's first columns are independent.
template <class B>
Qr<B> qr(const Tensor<B>& a, QrMode mode = QrMode::reduced) {
  return detail::forward_as<Qr<B>, B>(detail::linalg::qr, a, mode);
}

/// The eigenvalues and eigenvectors of a symmetric matrix, of which one triangle is read. The vectors' signs
/// are arbitrary, and they have no gradient where values are equal.
template <class B>
Eigh<B> eigh(const Tensor<B>& a, bool upper = false) {
  return detail::forward_as<Eigh<B>, B>(detail::linalg::eigh, a, upper);
}
template <class B>
Tensor<B> eigvalsh(const Tensor<B>& a, bool upper = false) {
  return detail::forward<B>(detail::linalg::eigvalsh, a, upper);
}

/// The singular value decomposition. The vectors are as those of `eigh`, and those that `full_matrices` adds
/// take no gradient.
template <class B>
Svd<B> svd(const Tensor<B>& a, bool full_matrices = true) {
  return detail::forward_as<Svd<B>, B>(detail::linalg::svd, a, full_matrices);
}
template <class B>
Tensor<B> svdvals(const Tensor<B>& a) {
  return detail::forward<B>(detail::linalg::svdvals, a);
}

/// The determinant, or its sign and the logarithm of its magnitude, which do not overflow.
template <class B>
Tensor<B> det(const Tensor<B>& a) {
  return detail::forward<B>(detail::linalg::det, a);
}
template <class B>
SignedLogarithm<B> slogdet(const Tensor<B>& a) {
  return detail::forward_as<SignedLogarithm<B>, B>(detail::linalg::slogdet, a);
}

/// The sum of `a^k / k!` over all k.
template <class B>
Tensor<B> matrix_exp(const Tensor<B>& a) {
  return detail::forward<B>(detail::linalg::matrix_exp, a);
}

}  // namespace linalg
}  // namespace kiln
