#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "kiln/autodiff/custom_gradient.hpp"

namespace kiln {

/// The options of `gradcheck` and `gradgradcheck`. The defaults suit f64.
struct GradcheckOptions {
  /// The step of the finite differences.
  double eps = 1e-6;
  /// A derivative may differ from its finite difference `d` by `atol + rtol * abs(d)`.
  double atol = 1e-5;
  double rtol = 1e-3;
  /// Whether a mismatch is an `Error` that says where it is, or just the result `false`.
  bool raise_exception = true;
  /// Compares one random projection for each pair of an input and a result, and not each pair of elements.
  bool fast_mode = false;
};

namespace detail::autodiff {

using Checked = std::function<AnyTensors(const AnyTensors&)>;

bool gradcheck(int order, const Checked& function, const AnyTensors& inputs, const GradcheckOptions& options);

template <class B>
AnyTensors erase_each(const Tensor<B>& tensor) {
  return {erase(tensor)};
}

template <class B, class Function>
bool gradcheck(int order, const Function& function, const std::vector<Tensor<B>>& inputs,
               const GradcheckOptions& options) {
  const auto erased = [&](const AnyTensors& given) {
    std::vector<Tensor<B>> tensors;
    for (const AnyTensor& tensor : given) tensors.push_back(typed<B>(tensor));
    return erase_each(function(tensors));
  };
  return gradcheck(order, erased, erase_each(inputs), options);
}

template <class B, class Function, std::size_t... I>
bool gradcheck(int order, const Function& function, const Tensor<B>* inputs, const GradcheckOptions& options,
               std::index_sequence<I...> /*positions*/) {
  const auto unpacked = [&](const std::vector<Tensor<B>>& tensors) { return function(tensors[I]...); };
  return gradcheck(order, unpacked, std::vector<Tensor<B>>{inputs[I]...}, options);
}

}  // namespace detail::autodiff

/// Whether the gradients of `function` with respect to the tracked `inputs` agree with central finite
/// differences: `gradcheck([](auto x, auto y) { return x * y; }, {x, y})`. The function returns a tensor or a
/// vector of them. Inputs in braces reach it one by one, and a vector as a vector.
template <Differentiable B, class Function, std::size_t N>
bool gradcheck(const Function& function, const Tensor<B> (&inputs)[N], const GradcheckOptions& options = {}) {
  return detail::autodiff::gradcheck(1, function, inputs, options, std::make_index_sequence<N>());
}
template <Differentiable B, class Function>
bool gradcheck(const Function& function, const std::vector<Tensor<B>>& inputs,
               const GradcheckOptions& options = {}) {
  return detail::autodiff::gradcheck(1, function, inputs, options);
}

/// `gradcheck` for second derivatives: it checks the function that maps the inputs, and a gradient for each
/// result, to the inputs' gradients.
template <Differentiable B, class Function, std::size_t N>
bool gradgradcheck(const Function& function, const Tensor<B> (&inputs)[N],
                   const GradcheckOptions& options = {}) {
  return detail::autodiff::gradcheck(2, function, inputs, options, std::make_index_sequence<N>());
}
template <Differentiable B, class Function>
bool gradgradcheck(const Function& function, const std::vector<Tensor<B>>& inputs,
                   const GradcheckOptions& options = {}) {
  return detail::autodiff::gradcheck(2, function, inputs, options);
}

}  // namespace kiln
