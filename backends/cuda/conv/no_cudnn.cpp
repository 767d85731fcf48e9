// Takes the place of cudnn.cpp in a build that has no cuDNN headers.
#include "cuda/conv/cudnn.hpp"

namespace kiln::detail::cuda {

Algorithms Cudnn::algorithms(const ConvProblem& /*problem*/) { return {}; }

}  // namespace kiln::detail::cuda
