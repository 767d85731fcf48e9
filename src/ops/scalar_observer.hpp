#pragma once

#include <span>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// Hears of each op of this thread whose result has one element. This is how `fit` learns what a metric is a
/// mean over.
class ScalarObserver {
 public:
  virtual ~ScalarObserver() = default;
  virtual void on_op(const ops::Op& op, std::span<const AnyTensor> inputs, const AnyTensor& result) = 0;
};

inline constinit thread_local ScalarObserver* scalar_observer = nullptr;

}  // namespace kiln::detail
