#pragma once

#include <optional>

#include "kiln/ops/any_tensor.hpp"

namespace kiln {

/// Within its scope, this thread's matrix products, convolutions and attention run in `dtype`, which is bf16
/// or f16, and the ops that need more range or precision run in f32. Parameters stay as they are, and get
/// gradients of their own dtype. f64 and integers are left alone, and backward is not affected.
class Autocast {
 public:
  /// With `enabled` false, turns off any enclosing `Autocast`.
  [[nodiscard]] explicit Autocast(DType dtype = DType::bf16, bool enabled = true);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  std::optional<DType> outer_;
};

/// The dtype of this thread's innermost `Autocast`, if it is enabled.
std::optional<DType> autocast_dtype();

// Only the public functions apply these casts, so that the ops within other ops are not cast again. Both pass
// an undefined tensor through.
namespace detail {

/// Under autocast, casts an f32 or half-precision x to the autocast dtype.
AnyTensor cast_down(AnyTensor x);
/// Under autocast, casts a half-precision x to f32.
AnyTensor cast_up(AnyTensor x);

}  // namespace detail
}  // namespace kiln
