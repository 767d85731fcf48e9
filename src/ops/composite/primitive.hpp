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

/// The primitives for which a driver may have a kernel. Those that a comment does not describe are in
/// ops/composite/resample.hpp.
enum class KnownPrimitive : std::uint8_t {
  none,
  resample,
  resample_grad,
  resample_weight_grad,
  /// (x) -> the i64 position of the last extreme or NaN so far. The parameters are the axis, from the end,
  /// and whether the extreme is the largest.
  running_extreme,
  /// (x [..., size, inner], index and source [..., count, inner]) -> x combined with the source along the
  /// last axis but one. The indices are in range. The parameter is `prod`, `amax` or `amin`.
  scatter_reduce,
  /// (emissions [..., T, S], may_skip [..., S], the i32 numbers of steps and of states [..., 2]) ->
  /// [..., 2, T, S]. For a sweep of the lattice forwards and one backwards: the log probability of the paths
  /// that arrive at each step and state, before that step's own emission.
  ctc_sweeps,
  /// (reals [..., C, pixels], the i64 pixels of each window [..., windows, size]) -> [..., C, windows], the
  /// i64 pixel that a max pool picks. The whole batch has the same windows.
  window_maxima,
  /// (x) -> x with margins along at least two axes. ops/composite/padding.hpp has the parameters.
  pad,
  /// (x [..., rows, columns]) -> x with zeros outside a triangle. The parameters are the diagonal, and
  /// whether the triangle is the upper one.
  triangle,
};

struct PrimitiveRules {
  std::string_view name;
  ResultSpecs (*results)(const ops::Primitive& op, Specs inputs);
  /// Runs on the lowest executor unless it `fuses`, and only if some result has elements.
  AnyTensors (*compute)(const ops::Primitive& op, AnyTensors& inputs);
  /// Returns the gradients of the first inputs. Null if the op has none.
  AnyTensors (*gradients)(const ops::Primitive& op, const PrimitiveGradient& given) = nullptr;
  bool is_linear = false;
  /// Whether each column of the last input gives one of the first result, and has no other effect.
  bool maps_columns = false;
  bool reports_faults = false;
  KnownPrimitive known = KnownPrimitive::none;
  /// Whether `compute` is a definition in ordinary ops, which is queued and fused like that of a composite
  /// op.
  bool fuses = false;
  /// If set, it gives a bit for each input that the gradient of `input` reads, and no result is saved.
  unsigned (*reads)(std::size_t input) = nullptr;
};

inline const ops::Primitive* primitive_in(const ops::Op& op) {
  return std::get_if<ops::Primitive>(std::get_if<ops::Composite>(&op));
}

inline AnyTensors run_primitive(const ops::Primitive& op, AnyTensors inputs) {
  return run(inputs[0].executor(), ops::Composite(op), inputs);
}

}  // namespace kiln::detail
