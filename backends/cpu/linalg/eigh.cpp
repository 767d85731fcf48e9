#include <Eigen/Eigenvalues>

#include "core/fail.hpp"
#include "cpu/linalg/matrices.hpp"

namespace kiln::detail::cpu {

void factor_eigh(const Sample& sample) {
  const bool has_vectors = sample.result_count() > 1;
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(
      sample.input(), has_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  if (solver.info() != Eigen::Success) fail("eigh: the iteration did not converge");
  sample.set(0, solver.eigenvalues());
  if (has_vectors) sample.set(1, solver.eigenvectors());
}

}  // namespace kiln::detail::cpu
