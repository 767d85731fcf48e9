// The one file that names the backends. They are listed here because a static archive drops objects that
// would register themselves.
#include "core/fail.hpp"
#include "dispatch/registry.hpp"
#include "kiln/cpu.hpp"

#if defined(KILN_WITH_CUDA)
#include "kiln/cuda.hpp"
#endif

namespace kiln::detail {

std::vector<DeviceFamily> builtin_families() {
  return {
#if defined(KILN_WITH_CUDA)
      {"cuda", &devices_of<Cuda>},
#else
      {"cuda", []() -> std::vector<DeviceVariants> { fail("Kiln was built without CUDA"); }},
#endif
      {"cpu", &devices_of<Cpu>},
  };
}

}  // namespace kiln::detail
