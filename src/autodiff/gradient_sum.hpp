#pragma once

#include <cstdint>
#include <map>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail::autodiff {

/// An op whose input gradient is just the result's gradient, scattered or cast. Doing that for each use of a
/// tensor would cost a pass over the whole tensor, so it is deferred to the `GradientSum`.
struct Placement {
  /// Whether `op` qualifies: a slice, a gather that may repeat positions, or a cast from f32 to a half type.
  static bool suits(const ops::Op& op, const TensorSpec& input);

  const ops::Op* op;
  const TensorSpec* input;
  /// The index, if the op is a gather.
  AnyTensor index = {};
};

/// A tensor's accumulated gradient. Gradients of disjoint slices are concatenated once, gradients of gathers
/// share one table, and a single half-type gradient is widened only when it is taken.
class GradientSum {
 public:
  void add(AnyTensor gradient);
  /// Adds the gradient of the result of an op on the tensor.
  void add(const Placement& placement, AnyTensor gradient);

  /// Undefined if nothing was added.
  AnyTensor take();
  /// Like `take`, but the result may have a half type instead of `dtype()`.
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
  /// The pending slice gradients, keyed by start. All are along one axis.
  std::map<std::int64_t, Part> parts_;
};

}  // namespace kiln::detail::autodiff
