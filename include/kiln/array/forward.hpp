#pragma once

#include <array>
#include <cstddef>
#include <utility>
#include <vector>

#include "kiln/tensor/reductions.hpp"
#include "kiln/tensor/shapes.hpp"

// How a typed function calls its compiled body.
namespace kiln::detail {

template <class T>
const T& untyped(const T& value) {
  return value;  // NOLINT(*-return-const-ref-from-parameter): it is used within the call.
}
template <class B>
const AnyTensor& untyped(const Tensor<B>& tensor) {
  return erase(tensor);
}
template <class B>
AnyTensors untyped(const std::vector<Tensor<B>>& tensors) {
  AnyTensors erased;
  for (const Tensor<B>& tensor : tensors) erased.push_back(erase(tensor));
  return erased;
}

template <class B>
Tensor<B> retyped(AnyTensor tensor) {
  return tensor.defined() ? TensorAccess::wrap<B>(std::move(tensor)) : Tensor<B>();
}
template <class B>
std::vector<Tensor<B>> retyped(AnyTensors tensors) {
  return wrap_each<B>(std::move(tensors));
}
template <class B>
ValuesAndIndices<B> retyped(Picked picked) {
  return {retyped<B>(std::move(picked.values)), retyped<B>(std::move(picked.indices))};
}

/// `body(arguments...)`, with the tensors among the arguments erased and those of the result typed.
template <class B, class Body, class... Arguments>
auto forward(Body body, const Arguments&... arguments) {
  return retyped<B>(body(untyped(arguments)...));
}

/// The same for a body that returns a `std::array`, whose tensors become the fields of a `Result`.
template <class Result, class B, class Body, class... Arguments>
Result forward_as(Body body, const Arguments&... arguments) {
  return [](auto results) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Result{retyped<B>(std::move(results[I]))...};
    }(std::make_index_sequence<std::tuple_size_v<decltype(results)>>());
  }(body(untyped(arguments)...));
}

}  // namespace kiln::detail
