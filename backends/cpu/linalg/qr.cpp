#include <Eigen/QR>

#include "cpu/linalg/matrices.hpp"

namespace kiln::detail::cpu {

void factor_qr(const Sample& sample) {
  const Eigen::HouseholderQR<Eigen::MatrixXd> qr(sample.input());
  sample.set(0, qr.householderQ() * Eigen::MatrixXd::Identity(sample.size(0, -2), sample.size(0, -1)));
  sample.set(1, qr.matrixQR().topRows(sample.size(1, -2)));
}

}  // namespace kiln::detail::cpu
