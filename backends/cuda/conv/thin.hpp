#pragma once

#include <memory>
#include <string>

#include "cuda/compile/compiler.hpp"
#include "cuda/conv/problem.hpp"

// The host's side of kernels/thin_conv.cu.
namespace kiln::detail::cuda {

class Algorithm;
class PrimaryContext;

/// Whether the kernels can run the problem. The two functions below take only such problems.
bool is_thin(const ConvProblem& problem);

/// The kernels for the problem's window and channels. Both passes and all sizes of image and batch have the
/// same source.
std::string thin_conv_kernels(const ConvProblem& problem);

std::unique_ptr<Algorithm> load_thin_conv(const PrimaryContext& context, Compiler& compiler,
                                          const ConvProblem& problem);

}  // namespace kiln::detail::cuda
