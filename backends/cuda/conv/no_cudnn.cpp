// Takes the place of cudnn.cpp in a build that has no cuDNN headers.
#include "cuda/conv/cudnn.hpp"
#include "kiln/core/error.hpp"

namespace kiln::detail::cuda {

std::size_t Cudnn::version() { throw Error("Kiln was built without its headers"); }

runtime::Candidates Cudnn::candidates(const ConvProblem& /*problem*/) { return {}; }

}  // namespace kiln::detail::cuda
