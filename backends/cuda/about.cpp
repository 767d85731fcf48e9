#include "runtime/about.hpp"

#include <fmt/format.h>

#include "cuda/compiler.hpp"
#include "cuda/conv/cudnn.hpp"
#include "cuda/libraries.hpp"
#include "cuda/nccl.hpp"

namespace kiln::detail::cuda {
namespace {

/// cuBLASLt, cuDNN and NCCL give major * 10000 + minor * 100 + patch.
std::string dotted(std::size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string driver_description() {
  const auto [major, minor] = driver_version();
  return fmt::format("for CUDA {}.{}", major, minor);
}

std::string compiler_version() {
  const auto [major, minor] = nvrtc_version();
  return fmt::format("{}.{}", major, minor);
}

std::string cublas_version() {
  return dotted(open_toolkit_library("cublasLt").function<std::size_t()>("cublasLtGetVersion")());
}

}  // namespace

runtime::Parts parts() {
  using runtime::version_or_reason;
  return {{"driver", version_or_reason(driver_description)},
          {"NVRTC", version_or_reason(compiler_version)},
          {"cuBLASLt", version_or_reason(cublas_version)},
          {"cuDNN", version_or_reason([] { return dotted(Cudnn::version()); })},
          {"NCCL", version_or_reason([] { return dotted(nccl_version()); })}};
}

}  // namespace kiln::detail::cuda
