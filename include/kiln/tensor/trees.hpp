#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "kiln/tensor/tensor.hpp"

// A tree is a tensor, or a tuple, pair, array, vector or map of trees and of other values.
namespace kiln::detail {

template <class T>
inline constexpr bool is_tensor = false;
template <class B>
inline constexpr bool is_tensor<Tensor<B>> = true;

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

template <class T>
concept Container = requires(const T& items) {
  typename T::value_type;
  items.begin();
};

template <class T>
constexpr bool holds_tensors() {
  if constexpr (Container<T>) {
    return holds_tensors<std::remove_cv_t<typename T::value_type>>();
  } else if constexpr (TupleLike<T>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return (holds_tensors<std::remove_cvref_t<std::tuple_element_t<I, T>>>() || ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return is_tensor<T>;
  }
}

/// Calls `visit` on each tensor of a tree and on each of its other values, in order.
template <class T, class Visit>
void for_each_leaf(T& tree, const Visit& visit) {
  using Plain = std::remove_const_t<T>;
  if constexpr (Container<Plain> && holds_tensors<Plain>()) {
    for (auto& part : tree) for_each_leaf(part, visit);
  } else if constexpr (TupleLike<Plain>) {
    std::apply([&](auto&... parts) { (for_each_leaf(parts, visit), ...); }, tree);
  } else {
    visit(tree);
  }
}

}  // namespace kiln::detail
