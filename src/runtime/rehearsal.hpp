#pragma once

#include <utility>
#include <vector>

#include "runtime/engine.hpp"

namespace kiln::detail::runtime {

/// Finds the kernels that coming ops will need, so that they can be compiled side by side.
///
/// Which kernel an op needs depends on its inputs' layouts, and so on all ops before it. A rehearsal runs the
/// ops on an engine that has no device and launches nothing. It guesses the layouts of the driver's own
/// results, and a wrong guess costs only a needless compilation.
class Rehearsal {
 public:
  explicit Rehearsal(Engine& engine);

  /// It throws an `Error` when an op needs the value of a tensor.
  Executor& executor() { return stage_; }
  /// A tensor of `executor` that is laid out like one of the engine. It must not outlive the rehearsal.
  ops::Handle stand_in_for(const ops::Handle& tensor);

  /// The kernels that the engine lacks, in the order of their use. They do not refer to the rehearsal.
  std::vector<Compilation> take_missing() { return std::exchange(missing_, {}); }

 private:
  std::vector<Compilation> missing_;
  Engine stage_;
  /// These keep the stand-ins of shared tensors from being overwritten.
  std::vector<ArrayRef> shared_;
};

}  // namespace kiln::detail::runtime
