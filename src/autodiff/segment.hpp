#pragma once

#include <functional>

#include "autodiff/op_node.hpp"

namespace kiln::detail::autodiff {

/// Hears of what a thread records inside a checkpointed function, in its first run or in a later one.
class Segment {
 public:
  virtual ~Segment() = default;

  /// A new node that saves something.
  virtual void on_node(const Ref<OpNode>& node) = 0;
  /// What `copy` returns, or returned in the first run.
  virtual AnyTensor transfer(const std::function<AnyTensor()>& copy) = 0;
};

inline constinit thread_local Segment* segment = nullptr;

}  // namespace kiln::detail::autodiff
