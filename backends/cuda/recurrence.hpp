#pragma once

#include "cuda/recurrence_kernels.hpp"
#include "cuda/row_kernels.hpp"
#include "runtime/candidate.hpp"

namespace kiln::detail::cuda {

/// The linear recurrence on one device's tensor cores, with no scores in memory. Any thread may call.
class Recurrences {
 public:
  Recurrences(const Context& context, Compiler& compiler) : kernels_(context, compiler) {}

  /// One for each length of a chunk. None but for half types, up to 256 features and the op itself, as
  /// opposed to its derivative by the decay.
  runtime::Candidates candidates(const runtime::Operands& operands);

 private:
  void run(const runtime::Operands& operands, int chunk);

  RowKernels<RecurrenceVariant> kernels_;
};

}  // namespace kiln::detail::cuda
