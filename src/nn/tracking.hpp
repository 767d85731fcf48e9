#pragma once

#include "kiln/autodiff/graph.hpp"

// `autodiff::Graph` queries that accept a tensor of any backend, with or without `Autodiff`.
namespace kiln::detail {

inline bool is_tracked(const AnyTensor& tensor) {
  const auto* const variable = dynamic_cast<const autodiff::Variable*>(tensor.stored().get());
  return variable != nullptr && variable->edge.node;
}

inline AnyTensor detached(const AnyTensor& tensor) {
  return is_tracked(tensor) ? autodiff::Graph::detach(tensor) : tensor;
}

}  // namespace kiln::detail
