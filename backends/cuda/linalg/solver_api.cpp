#include "cuda/linalg/solver_api.hpp"

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/fail.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::cuda {
namespace {

[[noreturn]] void fail_call(std::string_view library, std::string_view action, int status,
                            bool is_out_of_memory) {
  const std::string message = fmt::format("linalg: {} could not {}: status {}", library, action, status);
  if (is_out_of_memory) throw OutOfMemory(message);
  throw Error(message);
}

}  // namespace

const SolverApi* solver_api() {
  static Immortal<std::unique_ptr<const SolverApi>> functions([]() -> std::unique_ptr<const SolverApi> {
    try {
      // NOLINTNEXTLINE(modernize-make-unique): the members refer to each other, so it cannot be moved there.
      return std::unique_ptr<const SolverApi>(
          new SolverApi{open_toolkit_library("cusolver", 1), open_toolkit_library("cublas")});
    } catch (const Error& error) {
      warn_of_slow_kernels("factorizations", "cuSOLVER", error);
      return nullptr;
    }
  }());
  return functions->get();
}

void check(cusolverStatus_t status, std::string_view action) {
  if (status != CUSOLVER_STATUS_SUCCESS)
    fail_call("cuSOLVER", action, status, status == CUSOLVER_STATUS_ALLOC_FAILED);
}

void check(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail_call("cuBLAS", action, status, status == CUBLAS_STATUS_ALLOC_FAILED);
}

SolverHandles& SolverHandles::of(const PrimaryContext& context) {
  struct All {
    Mutex mutex;
    std::map<const PrimaryContext*, SolverHandles> by_context;
  };
  static Immortal<All> all;
  const std::scoped_lock lock(all->mutex);
  SolverHandles& handles = all->by_context[&context];
  const SolverApi& api = *solver_api();
  const auto make = [](auto& handle, const auto& create) {
    if (handle == nullptr) check(create(&handle), "start");
  };
  make(handles.solver, api.cusolverDnCreate);
  make(handles.blas, api.cublasCreate);
  make(handles.eigh_settings, api.cusolverDnCreateSyevjInfo);
  make(handles.svd_settings, api.cusolverDnCreateGesvdjInfo);
  return handles;
}

}  // namespace kiln::detail::cuda
