#pragma once

#include <cstdint>

#include "kiln/distributed/world.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln {
namespace distributed {

/// How the ranks' tensors are combined. A mean needs a floating dtype, and bools have only the maximum.
enum class ReduceOp : std::uint8_t { sum, mean, max };

}  // namespace distributed

namespace detail::distributed {

using kiln::distributed::ReduceOp;
using kiln::distributed::World;

AnyTensor all_reduce(const World& world, const AnyTensor& x, ReduceOp op);
AnyTensor broadcast(const World& world, const AnyTensor& x, int root);
AnyTensor all_gather(const World& world, const AnyTensor& x);
AnyTensor reduce_scatter(const World& world, const AnyTensor& x, ReduceOp op);

}  // namespace detail::distributed

// Each rank passes a tensor of the same shape and dtype, on any device. If one rank differentiates a result,
// all must, and the gradient is that of the sum of their losses. A maximum has no gradient.
namespace distributed {

/// The ranks' tensors, combined element by element.
template <class B>
Tensor<B> all_reduce(const World& world, const Tensor<B>& x, ReduceOp op = ReduceOp::sum) {
  return detail::typed<B>(detail::distributed::all_reduce(world, detail::erase(x), op));
}

/// The tensor of the rank `root`.
template <class B>
Tensor<B> broadcast(const World& world, const Tensor<B>& x, int root = 0) {
  return detail::typed<B>(detail::distributed::broadcast(world, detail::erase(x), root));
}

/// The ranks' tensors, joined along their first axis. Scalars give one element each.
template <class B>
Tensor<B> all_gather(const World& world, const Tensor<B>& x) {
  return detail::typed<B>(detail::distributed::all_gather(world, detail::erase(x)));
}

/// This rank's part of `all_reduce`, when its first axis is cut into equal parts.
template <class B>
Tensor<B> reduce_scatter(const World& world, const Tensor<B>& x, ReduceOp op = ReduceOp::sum) {
  return detail::typed<B>(detail::distributed::reduce_scatter(world, detail::erase(x), op));
}

/// Returns when all ranks have called `barrier`. It does not wait for their devices.
void barrier(const World& world);

/// Whether the condition holds on any rank, so that all can leave a loop at the same step.
bool on_any_rank(const World& world, bool condition);

}  // namespace distributed
}  // namespace kiln
