#pragma once

#include "cuda/attention/recurrence_kernels.hpp"
#include "cuda/attention/row_kernels.hpp"
#include "runtime/array.hpp"
#include "runtime/tuning/candidate.hpp"

namespace kiln::detail::cuda {

/// The linear recurrence on one device's tensor cores, without storing the scores. It is thread-safe.
class Recurrences {
 public:
  Recurrences(const PrimaryContext& context, Compiler& compiler) : kernels_(context, compiler) {}

  /// One autotuning candidate for each chunk length. There are none unless the dtype is half precision, heads
  /// have at most 256 features, and the op is not a derivative with respect to the decay.
  runtime::Candidates candidates(const runtime::Operands& operands);

 private:
  void run(const runtime::Operands& operands, int chunk);

  RowKernels<RecurrenceVariant> kernels_;
};

}  // namespace kiln::detail::cuda
