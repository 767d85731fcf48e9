#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "kiln/transforms/application.hpp"

// Each transform takes a function whose arguments and result are tensors, or tuples, pairs, arrays, vectors
// or maps of them. Other arguments pass through. It calls the function once, and transforms nest in any
// order. `backward` reaches through them to whatever tracked tensors the function uses.
namespace kiln {

/// What `vmap` does when the function draws random numbers.
enum class Randomness : std::uint8_t { error, different, same };

struct VmapOptions {
  /// For each argument, the axis to map over, or `std::nullopt` to give it whole to every sample. One entry
  /// serves all arguments.
  std::vector<std::optional<std::int64_t>> in_dims = {0};
  /// Where that axis goes in the results.
  std::int64_t out_dims = 0;
  Randomness randomness = Randomness::error;
};

namespace detail::transforms {

/// A function's results, and derivatives: one for each result from `jvp`, and one for each input from `grad`.
struct Derived {
  AnyTensors values;
  AnyTensors derivatives;
};

struct Linearized {
  AnyTensors values;
  Function pullback;
};

AnyTensors vmap(const Function& function, const AnyTensors& inputs,
                std::span<const std::size_t> argument_ends, const VmapOptions& options);
Derived jvp(const Function& function, const AnyTensors& primals, const AnyTensors& tangents);
Linearized vjp(const Function& function, const AnyTensors& primals);

// These have a derivative for each input that `is_chosen`.
Derived grad(const Function& function, const AnyTensors& inputs, const std::vector<bool>& is_chosen);
AnyTensors jacrev(const Function& function, const AnyTensors& inputs, const std::vector<bool>& is_chosen);
AnyTensors jacfwd(const Function& function, const AnyTensors& inputs, const std::vector<bool>& is_chosen);

template <class T>
inline constexpr bool is_tuple = false;
template <class... T>
inline constexpr bool is_tuple<std::tuple<T...>> = true;

template <auto Body, std::size_t... I, class F>
auto jacobian_by(F function) {
  return [function = std::move(function)](const auto&... arguments) {
    Application call(function, arguments...);
    return call.template pick<I...>(Body(call.erased(), call.inputs, call.template chosen<I...>()));
  };
}

}  // namespace detail::transforms

/// The function that applies `function` to each sample of a batch, in as many launches as one sample takes.
template <class F>
auto vmap(F function, VmapOptions options = {}) {
  return [function = std::move(function), options = std::move(options)](const auto&... arguments) {
    detail::transforms::Application call(function, arguments...);
    return call.result(detail::transforms::vmap(call.erased(), call.inputs, call.ends, options));
  };
}

/// The function that returns a pair: the gradient that `grad` gives, and all that `function` returned.
template <std::size_t First = 0, std::size_t... Rest, class F>
auto grad_and_value(F function) {
  return [function = std::move(function)](const auto&... arguments) {
    detail::transforms::Application call(function, arguments...);
    const auto [values, gradients] =
        detail::transforms::grad(call.erased(), call.inputs, call.template chosen<First, Rest...>());
    return std::pair(call.template pick<First, Rest...>(gradients), call.result(values));
  };
}

/// The function that returns the gradient of `function` with respect to its first argument. `grad<1>` takes
/// the second, and `grad<0, 1>` returns a tuple of both. The first tensor that `function` returns must have
/// one element.
template <std::size_t First = 0, std::size_t... Rest, class F>
auto grad(F function) {
  return [both = grad_and_value<First, Rest...>(std::move(function))](const auto&... arguments) {
    return both(arguments...).first;
  };
}

/// A pair of `function(primal)` and its derivative along `tangent`, which has the form of `primal`. A
/// `std::tuple` is spread over the function's arguments.
template <class F, class Tree>
auto jvp(const F& function, const Tree& primal, const Tree& tangent) {
  const auto spread = [&](const Tree& given) {
    if constexpr (detail::transforms::is_tuple<Tree>) {
      return std::apply(function, given);
    } else {
      return std::invoke(function, given);
    }
  };
  detail::transforms::Application call(spread, primal);
  const auto [values, tangents] =
      detail::transforms::jvp(call.erased(), call.inputs, detail::transforms::flattened(tangent));
  return std::pair(call.result(values), call.result(tangents));
}

/// A pair of `function(primals...)` and a function from a gradient of that result to the gradient of the
/// primal, or to a tuple of those of several. It may be called any number of times.
template <class F, class... Trees>
auto vjp(const F& function, const Trees&... primals) {
  detail::transforms::Application call(function, primals...);
  detail::transforms::Linearized linear = detail::transforms::vjp(call.erased(), call.inputs);
  auto value = call.result(linear.values);
  auto pullback = [erased = std::move(linear.pullback),
                   forms = std::tuple(primals...)](const decltype(value)& gradient) {
    auto all = detail::transforms::refilled(forms, erased(detail::transforms::flattened(gradient)).data());
    if constexpr (sizeof...(Trees) == 1) {
      return std::get<0>(std::move(all));
    } else {
      return all;
    }
  };
  return std::pair(std::move(value), std::move(pullback));
}

/// The function that returns the Jacobian of `function`, which returns one real tensor, with the shape
/// [result's sizes..., argument's sizes...]. The template arguments choose arguments, as for `grad`. It runs
/// in reverse mode, whose cost grows with the size of the result.
template <std::size_t First = 0, std::size_t... Rest, class F>
auto jacobian(F function) {
  return detail::transforms::jacobian_by<&detail::transforms::jacrev, First, Rest...>(std::move(function));
}

/// `jacobian` in forward mode, whose cost grows with the size of the arguments.
template <std::size_t First = 0, std::size_t... Rest, class F>
auto jacfwd(F function) {
  return detail::transforms::jacobian_by<&detail::transforms::jacfwd, First, Rest...>(std::move(function));
}

/// The function that returns the second derivatives with respect to one argument, which is a tensor.
template <std::size_t Argument = 0, class F>
auto hessian(F function) {
  return jacfwd<Argument>(jacobian<Argument>(std::move(function)));
}

}  // namespace kiln
