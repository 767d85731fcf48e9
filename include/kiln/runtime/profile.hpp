#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kiln/ops/executor.hpp"

namespace kiln {

/// What a device did during `record_profile`.
struct Profile {
  /// One op or fused group, with the copies and partial sums that it needed.
  struct Kernel {
    /// "matmul", or for a fused group its functions: "fused add relu".
    std::string name;
    /// The dtypes and sizes, for people to read.
    std::string problem;
    /// In seconds, from the start of the profile.
    double start = 0;
    double seconds = 0;
    /// The least that it must read and write, and its arithmetic, in which a multiply-add counts twice.
    double bytes = 0;
    double operations = 0;
    /// Whether the operations are those of matrix products, and then of which dtype.
    bool is_product = false;
    DType dtype = DType::f32;
    /// Threads are numbered from 0, as they appear.
    int thread = 0;
  };

  std::string device;
  /// In the order in which they ended.
  std::vector<Kernel> kernels = {};
  /// From start to end, with the host's part.
  double seconds = 0;
  /// The ceilings, measured afterwards: what a large copy reads and writes, and what a large product of each
  /// dtype among the kernels computes. One that there was no memory to measure is 0.
  double bytes_per_second = 0;
  std::map<DType, double> operations_per_second = {};

  /// The time that a kernel would take at the lower of its ceilings.
  double least_seconds(const Kernel& kernel) const;

  /// A line for each distinct kernel, the costliest first. Those after the first `rows` share one.
  std::string table(std::size_t rows = 30) const;

  /// JSON for Perfetto or chrome://tracing.
  std::string chrome_trace() const;
};

namespace detail {

Profile record_profile(Executor& executor, const std::function<void()>& work);

}  // namespace detail
}  // namespace kiln
