#include "fusion/builtin.hpp"
#include "kiln/cuda.hpp"

namespace kiln {

std::vector<std::shared_ptr<fusion::Provider>> Cuda::fusion_providers() {
  return {detail::fusion::elementwise_provider(), detail::fusion::reduce_provider(),
          detail::fusion::matmul_provider(), detail::fusion::batch_provider()};
}

}  // namespace kiln
