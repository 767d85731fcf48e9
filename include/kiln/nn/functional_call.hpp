#pragma once

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "kiln/nn/module.hpp"

namespace kiln {
namespace detail {

void call_with_values(const Inventory& inventory, const NamedTensors& values,
                      const std::function<void()>& call);

}  // namespace detail

namespace nn {

/// `module(arguments...)`, with `values` in the place of the parameters and buffers of those names. The
/// module is not changed, and other threads do not see the values. This is how `grad` and `vmap` reach a
/// module's weights.
template <class M, class B, class... Arguments>
auto functional_call(const M& module, const StateDict<B>& values, Arguments&&... arguments) {
  std::optional<std::decay_t<std::invoke_result_t<const M&, Arguments...>>> result;
  detail::call_with_values(detail::inventory_of(module), detail::erase_all(values),
                           [&] { result.emplace(module(std::forward<Arguments>(arguments)...)); });
  return std::move(*result);
}

}  // namespace nn
}  // namespace kiln
