#pragma once

#include <string_view>

#include "kiln/autodiff/gradients.hpp"
#include "kiln/distributed/collectives.hpp"
#include "kiln/nn/module.hpp"

namespace kiln {
namespace detail::distributed {

AnyTensor mark(const World& world, const AnyTensor& leaf, std::string_view id, ReduceOp op);
void distribute(const World& world, const Inventory& model, ReduceOp op);
void keep_local(const Inventory& model);

}  // namespace detail::distributed

namespace distributed {

/// Returns the tensor as a distributed leaf: `backward` reduces its gradient over the ranks' leaves of this
/// `id`. The tensor need not require a gradient yet. The mark survives `require_grad`, `detach`, and setting
/// a new value in a cell made from the tensor. Marking an id again passes it to the new tensor.
template <Differentiable B>
Tensor<B> mark(const World& world, const Tensor<B>& leaf, std::string_view id, ReduceOp op = ReduceOp::mean) {
  return detail::typed<B>(detail::distributed::mark(world, detail::erase(leaf), id, op));
}

/// Gives all ranks the parameters and buffers of rank 0, and marks the parameters. A copy of the model is not
/// marked. From now on each rank draws dropout masks of its own, whatever its seed.
template <detail::Mutable M>
void distribute(const World& world, M& model, ReduceOp op = ReduceOp::mean) {
  detail::distributed::distribute(world, detail::inventory_of(model), op);
}

/// Says that the ranks are meant to differ in these parameters, or that the application combines them itself.
/// While a sharded loader exists, an optimizer refuses any other parameter that is not distributed.
template <class M>
void keep_local(const M& module) {
  detail::distributed::keep_local(detail::inventory_of(module));
}

/// Reduces gradients that were accumulated over backward passes with `BackwardOptions::skip_reduction`.
void reduce_gradients(const World& world, Gradients& gradients);

}  // namespace distributed
}  // namespace kiln
