#include "fusion/builtin.hpp"

#include "kiln/runtime/engine_backend.hpp"

namespace kiln::detail {

std::vector<std::shared_ptr<kiln::fusion::Provider>> engine_fusion_providers() {
  return {fusion::elementwise_provider(), fusion::reduce_provider(), fusion::matmul_provider(),
          fusion::batch_provider()};
}

}  // namespace kiln::detail
