#pragma once

#include <span>

#include "kiln/ops/executor.hpp"

namespace kiln {
namespace detail {

Handles run_composite(Executor& executor, const ops::Call& call, std::span<ops::Handle> inputs);

}  // namespace detail

namespace ops {

/// Whether `op` has a definition in smaller ops, as softmax, the norms and attention do.
inline bool is_composite(const Op& op) { return std::holds_alternative<Composite>(op); }

/// Runs a composite op as smaller ops through `B::run`, so a backend need not implement composites. Moves
/// from the inputs. Any other op is an `Error`.
template <class B>
Results<typename B::Handle> run_definition(const typename B::Device& device, const Call& call,
                                           std::span<typename B::Handle> inputs) {
  detail::Handles erased;
  for (typename B::Handle& input : inputs) erased.push_back(std::move(input));
  detail::Handles results = detail::run_composite(detail::executor<B>(device), call, erased);
  return detail::downcast_all<typename B::Handle>(results);
}

}  // namespace ops
}  // namespace kiln
