#pragma once

#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/autodiff/graph.hpp"

namespace kiln {
namespace detail::autodiff {

using CustomRule = std::function<AnyTensors(AnyTensor gradient)>;

AnyTensor custom_gradient(const AnyTensor& value, const AnyTensors& inputs, CustomRule rule);

template <class B>
AnyTensors erase_each(const std::vector<Tensor<B>>& tensors) {
  AnyTensors erased;
  for (const Tensor<B>& tensor : tensors) erased.push_back(erase(tensor));
  return erased;
}

}  // namespace detail::autodiff

/// `value` as a function of `inputs`, in place of whatever history it has.
///
/// `rule(gradient, saved...)` maps the gradient of `value` to a `std::vector` of one gradient for each input,
/// of that input's shape and device; an undefined tensor stands for none. It may call `backward` itself.
/// Under `create_graph` it is differentiated as it is written, through the tracked tensors that it uses.
///
/// The rule runs during backward, and gets copies of `saved` as they are now. It is an `Error` if it reads a
/// tensor that was computed after this call, such as through a reference to a variable reassigned since.
template <Differentiable B, class Rule, class... Saved>
Tensor<B> custom_gradient(const Tensor<B>& value, const std::type_identity_t<std::vector<Tensor<B>>>& inputs,
                          Rule rule, Saved... saved) {
  using detail::autodiff::erase_each;
  return detail::typed<B>(detail::autodiff::custom_gradient(
      detail::erase(value), erase_each(inputs),
      [rule = std::move(rule), ... saved = std::move(saved)](detail::AnyTensor gradient) mutable {
        return erase_each<B>(rule(detail::typed<B>(std::move(gradient)), std::as_const(saved)...));
      }));
}

}  // namespace kiln
