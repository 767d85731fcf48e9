// For a build without the library's header.
#include "cuda/linalg/cusolver.hpp"

namespace kiln::detail::cuda {

runtime::Arrays factorize(runtime::Engine& /*engine*/, const runtime::MatrixProblem& /*problem*/,
                          std::span<const runtime::ArrayRef> /*inputs*/) {
  return {};
}

}  // namespace kiln::detail::cuda
