#include "cpu/linalg/orthogonal.hpp"

namespace kiln::detail::cpu {

void factor_qr(const Sample& sample) {
  const PaddedMatrix a = sample.input();
  const double scale = a.normalize();
  const Reflections reflections = triangularize(a);
  const PaddedMatrix q(a.rows(), sample.size(0, -1));
  q.view().diagonal().setOnes();
  reflections.multiply(q, true);
  sample.set(0, q.view());
  if (scale != 1) a.view() *= scale;
  sample.set(1, a.view().topRows(sample.size(1, -2)));
}

}  // namespace kiln::detail::cpu
