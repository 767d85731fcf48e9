// For a build without the library's header.
#include "cuda/fft/cufft.hpp"

namespace kiln::detail::cuda {

runtime::Arrays fourier(runtime::Engine& /*engine*/, const runtime::FourierProblem& /*problem*/,
                        const runtime::ArrayRef& /*input*/, const TensorSpec& /*result*/) {
  return {};
}

}  // namespace kiln::detail::cuda
