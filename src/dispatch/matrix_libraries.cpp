// This has a file of its own, so that a program that does not need these libraries does not link them.
#include "cpu/linalg/factorize.hpp"
#include "dispatch/libraries.hpp"

#if defined(KILN_WITH_CUDA)
#include "cuda/linalg/cusolver.hpp"
#endif

namespace kiln::detail {

AnyTensors by_library(std::string_view name, const runtime::MatrixProblem& problem,
                      const AnyTensors& inputs) {
  if (!runs_kernels(inputs[0].executor())) return {};
  return run_on_arrays(name, inputs, [&](runtime::Engine& engine, std::span<const runtime::ArrayRef> arrays) {
    if (is_host(engine)) return cpu::factorize(engine, problem, arrays);
#if defined(KILN_WITH_CUDA)
    return cuda::factorize(engine, problem, arrays);
#else
    return runtime::Arrays();
#endif
  });
}

}  // namespace kiln::detail
