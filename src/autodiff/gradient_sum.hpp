#pragma once

#include <cstdint>
#include <map>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail::autodiff {

/// An op whose first input's gradient is only its result's, put in the right place or dtype. Doing that for
/// each use of a tensor would cost a pass over all of it, so it is left to the sum.
struct Placement {
  /// Whether `op` is one: a slice, a gather that may repeat positions, or a cast from f32 to a half type.
  static bool suits(const ops::Op& op, const TensorSpec& input);

  const ops::Op* op;
  const TensorSpec* input;
  /// A gather's.
  AnyTensor index = {};
};

/// A tensor's gradient so far. Those of slices that do not overlap are kept as they are and joined once,
/// those of gathers share one table, and a lone one of a half type is widened only when it is taken.
class GradientSum {
 public:
  void add(AnyTensor gradient);
  /// Adds the gradient of the result of an op on the tensor.
  void add(const Placement& placement, AnyTensor gradient);

  /// Undefined if nothing was added.
  AnyTensor take();
  /// The same, but it may have a half type in place of `dtype()`.
  AnyTensor take_unwidened();
  DType dtype() const { return spec_.dtype; }

 private:
  struct Part {
    ops::Slice slice;
    AnyTensor gradient;

    std::int64_t end() const { return slice.start + (slice.length - 1) * slice.step + 1; }
  };

  void require_spec(const TensorSpec& spec);
  void add_to_total(AnyTensor gradient);
  AnyTensor table_for_gathers(Executor& executor);
  void add_part(Part part);
  bool has_room_for(const Part& part) const;
  void join_parts();

  TensorSpec spec_;
  AnyTensor total_;
  AnyTensor gathered_;
  /// By their starts, all along one axis.
  std::map<std::int64_t, Part> parts_;
};

}  // namespace kiln::detail::autodiff
