#pragma once

// Linear algebra on f32 and f64, in `kiln::linalg` and the target `kiln::kiln`. The last two axes are the
// matrices, and the others are a batch, which broadcasts. Everything has gradients of any order. An `Error`
// that the values cause is reported like an index out of range, and names the matrix's row-major place in the
// batch.

#include "kiln/linalg/factorizations.hpp"
#include "kiln/linalg/norms.hpp"
#include "kiln/linalg/solvers.hpp"

namespace kiln {

// PyTorch has these outside `linalg`.
using linalg::cholesky_inverse;
using linalg::cholesky_solve;
using linalg::lu_unpack;
using linalg::matrix_exp;

/// The logarithm of the determinant, which is NaN where that is negative.
template <class B>
Tensor<B> logdet(const Tensor<B>& a) {
  return detail::forward<B>(detail::linalg::logdet, a);
}

}  // namespace kiln
