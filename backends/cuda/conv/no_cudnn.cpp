// Takes the place of cudnn.cpp in a build that has no cuDNN headers.
#include "cuda/conv/cudnn.hpp"

namespace kiln::detail::cuda {

runtime::Candidates Cudnn::candidates(const ConvProblem& /*problem*/) { return {}; }

}  // namespace kiln::detail::cuda
