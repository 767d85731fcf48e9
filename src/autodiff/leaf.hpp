#pragma once

#include <memory>

#include "kiln/autodiff/graph.hpp"

namespace kiln::detail {
class CellListener;
}

namespace kiln::detail::autodiff {

/// A node at which gradients accumulate, such as a parameter's.
class Leaf : public Node {
 public:
  Leaf* as_leaf() final { return this; }

  /// From now on the gradient goes on to `original`, which has the same value.
  void forward_to(Edge original) { set_input(std::move(original)); }
  AnyTensors backward(Step& step) final;

  /// Set if the leaf belongs to a module's parameter, before another thread can see the leaf.
  std::shared_ptr<CellListener> owner;
};

}  // namespace kiln::detail::autodiff
