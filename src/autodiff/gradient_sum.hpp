#pragma once

#include <cstdint>
#include <map>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail::autodiff {

/// A tensor's gradient so far. Those of slices that do not overlap are kept as they are and joined once:
/// padding each with zeros would make the cost of cutting a tensor into n parts grow with n squared.
class GradientSum {
 public:
  void add(AnyTensor gradient);
  /// Adds the gradient of a slice of the tensor, whose spec is `whole`.
  void add(const TensorSpec& whole, const ops::Slice& slice, AnyTensor gradient);

  /// Undefined if nothing was added.
  AnyTensor take();

 private:
  struct Part {
    ops::Slice slice;
    AnyTensor gradient;

    std::int64_t end() const { return slice.start + (slice.length - 1) * slice.step + 1; }
  };

  void require_spec(const TensorSpec& spec);
  bool has_room_for(const Part& part) const;
  void join_parts();

  TensorSpec spec_;
  AnyTensor total_;
  /// By their starts, all along one axis.
  std::map<std::int64_t, Part> parts_;
};

}  // namespace kiln::detail::autodiff
