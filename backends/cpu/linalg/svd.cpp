// Eigen 5 deprecates the options that version 3 takes only at run time.
#define EIGEN_NO_DEPRECATED_WARNING
#include <Eigen/SVD>

#include "core/fail.hpp"
#include "cpu/linalg/matrices.hpp"

namespace kiln::detail::cpu {

void factor_svd(const Sample& sample) {
  unsigned options = 0;
  if (sample.result_count() > 1) {
    const bool is_thin = sample.size(1, -1) == sample.size(2, -2);
    options = is_thin ? Eigen::ComputeThinU | Eigen::ComputeThinV : Eigen::ComputeFullU | Eigen::ComputeFullV;
  }
  const Eigen::BDCSVD<Eigen::MatrixXd> svd(sample.input(), options);
  if (svd.info() != Eigen::Success) fail("svd: the iteration did not converge");
  sample.set(0, svd.singularValues());
  if (options == 0) return;
  sample.set(1, svd.matrixU());
  sample.set(2, svd.matrixV().transpose());
}

}  // namespace kiln::detail::cpu
