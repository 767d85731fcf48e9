#pragma once

#include "kiln/ir/program.hpp"

// The kernels that give each small matrix a thread. They take and give what a `runtime::MatrixProblem` does,
// except that triangles come with their zeros.
namespace kiln::detail::linalg::tiny {

using kiln::ir::Program;

/// The most rows and columns, for which registers suffice.
inline constexpr int largest = 8;

Program cholesky(int size);
Program lu(int rows, int columns);
/// q has `width` columns.
Program qr(int rows, int columns, int width);

// These two have a thread for each column of b.
Program solve_triangular(int size, bool is_upper, bool has_unit_diagonal);
/// (a, b) -> (x, the place of the first pivot that is zero, counted from 1, or 0).
Program solve(int size);

// These take the epsilon of the dtype as a scalar.
Program eigh(int size, bool has_vectors);
/// For no more columns than rows. u has `width` columns, and 0 asks for the values alone.
Program svd(int rows, int columns, int width);

/// It takes the degree of the Taylor polynomial as a scalar.
Program matrix_exp(int size);

}  // namespace kiln::detail::linalg::tiny
