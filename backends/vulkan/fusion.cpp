#include "fusion/providers/builtin.hpp"
#include "kiln/vulkan.hpp"

namespace kiln {

// The matmul shader adds the bias and applies the ReLU, and a batch of updates shares one dispatch.
std::vector<std::shared_ptr<fusion::Provider>> Vulkan::fusion_providers() {
  using namespace detail::fusion;
  return {elementwise_provider(Bound::by_memory, OpenEnds::epilogue),
          reduce_provider(Bound::by_memory, OpenEnds::epilogue), matmul_provider(), batch_provider(),
          few_rows_provider()};
}

}  // namespace kiln
