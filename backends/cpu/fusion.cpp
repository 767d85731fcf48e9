#include "fusion/builtin.hpp"
#include "kiln/cpu.hpp"

namespace kiln {

std::vector<std::shared_ptr<fusion::Provider>> Cpu::fusion_providers() {
  return {detail::fusion::elementwise_provider(), detail::fusion::reduce_provider(),
          detail::fusion::matmul_provider(), detail::fusion::batch_provider()};
}

}  // namespace kiln
