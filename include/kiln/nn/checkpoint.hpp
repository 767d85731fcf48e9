#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "kiln/autodiff/recompute.hpp"
#include "kiln/dispatch/dispatch.hpp"
#include "kiln/nn/module.hpp"

namespace kiln {
namespace detail {

template <class T>
concept IsOnNamedDevice = requires(const T& tensor) {
  { tensor.device() } -> std::same_as<Device>;
};

/// How `checkpoint` keeps what it is given. The copy of a module would have parameters of its own.
template <class T>
using Kept =
    std::conditional_t<std::is_lvalue_reference_v<T> && nn::Module<std::decay_t<T>>, T, std::decay_t<T>>;

}  // namespace detail

/// `function(arguments...)`, with nothing saved for backward but the arguments: backward calls the function
/// again. That call sees the random numbers, the cells' values, the transfers' results, the default device,
/// the training modes and the `Autocast` of the first, and sets no cell, so a buffer is updated once.
///
/// The function may use parameters and any other tensors, and return any value. It must run the same ops both
/// times. It and the arguments are copied, except for named modules; those, and whatever else it refers to,
/// must last until backward.
template <class Function, class... Arguments>
auto checkpoint(Function&& function, Arguments&&... arguments) {
  const auto call = [kept = std::make_shared<std::tuple<detail::Kept<Function>, detail::Kept<Arguments>...>>(
                         std::forward<Function>(function), std::forward<Arguments>(arguments)...)] {
    return std::apply([](auto& callee, const auto&... given) { return callee(given...); }, *kept);
  };
  using Result = decltype(call());

  std::function<void()> again = [call] { static_cast<void>(call()); };
  if constexpr (detail::IsOnNamedDevice<Result> || (detail::IsOnNamedDevice<Arguments> || ...)) {
    again = [call, device = default_device()] {
      const DeviceGuard guard(device);
      static_cast<void>(call());
    };
  }
  std::optional<Result> result;
  detail::autodiff::run_checkpointed([&] { result.emplace(call()); }, std::move(again));
  return std::move(*result);
}

}  // namespace kiln
