// The backends are listed here because a static archive drops objects that
// would register themselves.
#include "core/fail.hpp"
#include "dispatch/family.hpp"
#include "kiln/cpu.hpp"

#if defined(KILN_WITH_CUDA)
#include "kiln/cuda.hpp"
#endif
#if defined(KILN_WITH_VULKAN)
#include "kiln/vulkan.hpp"
#endif

namespace kiln::detail {
namespace {

std::vector<FoundDevice> find_cuda() {
#if defined(KILN_WITH_CUDA)
  return find_devices<Cuda>();
#else
  fail("Kiln was built without CUDA");
#endif
}

std::vector<FoundDevice> find_vulkan() {
#if defined(KILN_WITH_VULKAN)
  return find_devices<Vulkan>();
#else
  fail("Kiln was built without Vulkan");
#endif
}

}  // namespace

std::vector<FamilyDefinition> builtin_families() {
  FamilyDefinition vulkan{{"vulkan", "wgpu"}, &find_vulkan};
  // "-fused-core" runs like the plain name. An application can check for it to enable its own fused ops.
  vulkan.variants.push_back({"-fused-core"});
  return {{{"cuda"}, &find_cuda}, vulkan, {{"cpu"}, &find_devices<Cpu>}};
}

}  // namespace kiln::detail
