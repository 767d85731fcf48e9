#pragma once

#include <span>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// What a primitive's gradient rule sees. The tensors may be tracked or inside transforms, so a rule that is
/// written in ordinary ops gives derivatives of any order, in both modes.
struct PrimitiveGradient {
  /// Both are empty if the op `is_linear`.
  std::span<const AnyTensor> inputs;
  std::span<const AnyTensor> results;
  /// One for each result. It is undefined where none has arrived.
  std::span<const AnyTensor> gradients;
  /// One for each input.
  std::span<const bool> is_wanted;
};

struct PrimitiveRules {
  std::string_view name;
  ResultSpecs (*results)(const ops::Primitive& op, Specs inputs);
  /// Runs on the lowest executor, and only if some result has elements.
  AnyTensors (*compute)(const ops::Primitive& op, AnyTensors& inputs);
  /// Returns the gradients of the first inputs. Null if the op has none.
  AnyTensors (*gradients)(const ops::Primitive& op, const PrimitiveGradient& given) = nullptr;
  bool is_linear = false;
  /// Whether each column of the last input gives one of the first result, and has no other effect.
  bool maps_columns = false;
  bool reports_faults = false;
};

inline const ops::Primitive* primitive_in(const ops::Op& op) {
  return std::get_if<ops::Primitive>(std::get_if<ops::Composite>(&op));
}

inline AnyTensors run_primitive(const ops::Primitive& op, AnyTensors inputs) {
  return run(inputs[0].executor(), ops::Composite(op), inputs);
}

}  // namespace kiln::detail
