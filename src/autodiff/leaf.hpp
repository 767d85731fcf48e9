#pragma once

#include <memory>

#include "kiln/autodiff/graph.hpp"

namespace kiln::detail {
class CellListener;
}

namespace kiln::detail::autodiff {

/// Where a gradient ends.
class Leaf : public Node {
 public:
  Leaf* as_leaf() final { return this; }

  /// From now on the gradient goes on to `original`, which has the same value.
  void forward_to(Edge original) { set_input(std::move(original)); }
  AnyTensors backward(Step& step) final;

  /// Set, before another thread can see the leaf, if it is that of a module's parameter.
  std::shared_ptr<CellListener> owner;
};

}  // namespace kiln::detail::autodiff
