#pragma once

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// Hears of each tensor that its thread gives to an op. This is how `capture` finds those from outside.
class InputObserver {
 public:
  virtual ~InputObserver() = default;
  virtual void on_input(const AnyTensor& input) = 0;
};

inline constinit thread_local InputObserver* input_observer = nullptr;

}  // namespace kiln::detail
