#pragma once

#include <optional>

#include "kiln/ops/any_tensor.hpp"

namespace kiln {

/// While one of these lives, this thread's products, convolutions and attention run in `dtype`, which is bf16
/// or f16, and the ops that need more range or precision run in f32. Parameters stay as they are, and get
/// gradients of their own dtype. f64 and integers are left alone, and backward is not affected.
class Autocast {
 public:
  /// One that is not `enabled` turns off those around it.
  [[nodiscard]] explicit Autocast(DType dtype = DType::bf16, bool enabled = true);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  std::optional<DType> outer_;
};

/// That of this thread's innermost `Autocast`, if it is enabled.
std::optional<DType> autocast_dtype();

// The public functions apply these to their arguments, so that the ops within other ops are not cast again.
// Each passes an undefined tensor through.
namespace detail {

/// x in the autocast dtype.
AnyTensor lowered(AnyTensor x);
/// A half-precision x in f32, under autocast.
AnyTensor raised(AnyTensor x);

}  // namespace detail
}  // namespace kiln
