#include "fusion/providers/builtin.hpp"
#include "kiln/cuda.hpp"

namespace kiln {

// A matmul's bias and ReLU become cuBLASLt's epilogue, and a batch of updates shares one launch.
std::vector<std::shared_ptr<fusion::Provider>> Cuda::fusion_providers() {
  using namespace detail::fusion;
  return {elementwise_provider(Bound::by_memory, OpenEnds::both),
          reduce_provider(Bound::by_memory, OpenEnds::both), matmul_provider(), batch_provider(),
          few_rows_provider()};
}

}  // namespace kiln
