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
    /// The minimum memory traffic and the arithmetic operations, in which a multiply-add counts as two.
    double bytes = 0;
    double operations = 0;
    /// Whether the operations are those of matrix products, and then of which dtype.
    bool is_product = false;
    DType dtype = DType::f32;
    /// The launching thread. Threads are numbered from 0 in order of appearance.
    int thread = 0;
  };

  std::string device;
  /// The kernels in order of completion.
  std::vector<Kernel> kernels = {};
  /// The wall-clock time of the whole profile, including time on the host.
  double seconds = 0;
  /// The roofline ceilings, measured after the run: the bandwidth of a large copy, and the throughput of a
  /// large matmul in each dtype that the kernels used. A ceiling is 0 if memory ran out in measuring it.
  double bytes_per_second = 0;
  std::map<DType, double> operations_per_second = {};

  /// The time that a kernel would take at the lower of its ceilings.
  double least_seconds(const Kernel& kernel) const;

  /// A line for each distinct kernel, the costliest first. Kernels past the first `rows` share one line.
  std::string table(std::size_t rows = 30) const;

  /// JSON for Perfetto or chrome://tracing.
  std::string chrome_trace() const;
};

namespace detail {

Profile record_profile(Executor& executor, const std::function<void()>& work);

}  // namespace detail
}  // namespace kiln
