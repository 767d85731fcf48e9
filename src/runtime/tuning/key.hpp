#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "kiln/core/small_vector.hpp"
#include "kiln/runtime/tuning.hpp"
#include "runtime/precision.hpp"
#include "runtime/tuning/candidate.hpp"

namespace kiln::detail::runtime {

/// All that the choice of a candidate may depend on: the op with its options, the dtype, sizes, strides and
/// alignment of each array, and the settings.
struct TuningKey {
  explicit TuningKey(const Operands& operands);

  std::size_t hash() const;
  bool operator==(const TuningKey& other) const;

  TunedOp op;
  Precision precision = Precision::current();
  SmallVector<std::int64_t, 64> facts;
  /// No candidate can be tried during a recording, so a choice made then is used only for recordings.
  bool is_for_recordings = false;
};

/// The convolution of a forward or gradient call, or null for any other op.
const ops::Conv* conv_of(const ops::Call& call);
bool is_tuned(const ops::Call& call);
/// The call must satisfy `is_tuned`, or be a product with an epilogue.
TunedOp tuned_op(const ops::Call& call);
std::string_view name_of(TunedOp op);

/// The fields of the tuning key as text.
std::string describe(const Operands& operands);

/// The cost of a matrix product, a pass of a convolution or a composite op.
double multiply_adds(const ops::Call& call, std::span<const ArrayRef> inputs, const Shape& result);
inline double multiply_adds(const Operands& operands) {
  return multiply_adds(operands.call, operands.inputs, operands.result.shape());
}

/// The greatest power of two that divides `address`, up to the 16 bytes that the widest access needs.
int alignment_of(const std::byte* address);

}  // namespace kiln::detail::runtime
