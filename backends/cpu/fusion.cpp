#include "fusion/providers/builtin.hpp"
#include "kiln/cpu.hpp"

namespace kiln {

// Matmul fusion applies bias and ReLU while a block is in cache. Batching saves the per-op cost of updates.
std::vector<std::shared_ptr<fusion::Provider>> Cpu::fusion_providers() {
  using namespace detail::fusion;
  return {elementwise_provider(Bound::by_arithmetic), reduce_provider(Bound::by_arithmetic),
          matmul_provider(), batch_provider()};
}

}  // namespace kiln
