#pragma once

#include <functional>

#include "kiln/ops/descriptors.hpp"

// A product's tiles seldom fill the last wave of multiprocessors, and leave most of the bandwidth unused. So
// in a command graph a reduction, such as a bias's gradient, runs beside the product before it.
namespace kiln::detail::runtime {

/// A driver whose command graphs can branch.
class BranchingDriver {
 public:
  using Work = std::function<void()>;

  /// Inside `record`, calls the three in order. `side`, which launches only programs, runs beside the other
  /// two.
  virtual void record_branches(const Work& main, const Work& side, const Work& more) = 0;

 protected:
  ~BranchingDriver() = default;
};

bool suits_main_branch(const ops::Op& op);

/// True for nests that store only the results of their rows, and that cannot report a fault.
bool suits_side_branch(const ops::Op& op);

}  // namespace kiln::detail::runtime
