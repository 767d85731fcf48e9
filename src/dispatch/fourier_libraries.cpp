// This has a file of its own, so that a program that does not need these libraries does not link them.
#include "cpu/fft/fourier.hpp"
#include "dispatch/libraries.hpp"

#if defined(KILN_WITH_CUDA)
#include "cuda/fft/cufft.hpp"
#endif

namespace kiln::detail {

AnyTensors by_library(const runtime::FourierProblem& problem, const AnyTensor& input,
                      const TensorSpec& result) {
  if (!runs_kernels(input.executor())) return {};
  return run_on_arrays("fft", {input},
                       [&](runtime::Engine& engine, std::span<const runtime::ArrayRef> arrays) {
                         if (is_host(engine)) return cpu::fourier(engine, problem, arrays[0], result);
#if defined(KILN_WITH_CUDA)
                         return cuda::fourier(engine, problem, arrays[0], result);
#else
    return runtime::Arrays();
#endif
                       });
}

}  // namespace kiln::detail
