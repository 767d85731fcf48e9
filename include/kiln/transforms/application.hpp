#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/tensor/trees.hpp"

// A transform's compiled body sees a function from a list of tensors to a list of tensors.
namespace kiln::detail::transforms {

using Function = std::function<AnyTensors(AnyTensors)>;

/// Appends the defined tensors of a tree.
template <class T>
void flatten(const T& tree, AnyTensors& tensors) {
  for_each_leaf(tree, [&]<class Leaf>(const Leaf& leaf) {
    if constexpr (is_tensor<Leaf>) {
      if (leaf.defined()) tensors.push_back(erase(leaf));
    }
  });
}

template <class T>
AnyTensors flattened(const T& tree) {
  AnyTensors tensors;
  flatten(tree, tensors);
  return tensors;
}

template <class B>
void refill(Tensor<B>& leaf, const AnyTensor*& next) {
  if (leaf.defined()) TensorAccess::any(leaf) = erase(TensorAccess::wrap<B>(*next++));
}

/// The tree with the tensors from `next` on in the place of its own.
template <class T>
T refilled(T tree, const AnyTensor* next) {
  for_each_leaf(tree, [&]<class Leaf>(Leaf& leaf) {
    if constexpr (is_tensor<Leaf>) refill(leaf, next);
  });
  return tree;
}

/// One call of a user's function, on other tensors than those of its arguments.
template <class F, class... Arguments>
class Application {
 public:
  using Result = std::remove_cvref_t<std::invoke_result_t<const F&, const Arguments&...>>;
  static_assert(holds_tensors<Result>(),
                "a transformed function returns a tensor, or a tuple, pair, array, vector or map of them");

  explicit Application(const F& function, const Arguments&... arguments)
      : function_(function), arguments_(arguments...) {
    ((flatten(arguments, inputs), ends.push_back(inputs.size())), ...);
  }

  /// It refers to this object.
  Function erased() {
    return [this](const AnyTensors& given) { return call(given, std::index_sequence_for<Arguments...>()); };
  }

  /// What the function returned, with `tensors` in the place of its own.
  Result result(const AnyTensors& tensors) const { return refilled(*result_, tensors.data()); }

  /// The arguments at the positions `I`, with those of `tensors` in the place of their own.
  template <std::size_t... I>
  auto pick(const AnyTensors& tensors) const {
    if constexpr (sizeof...(I) == 1) {
      return (argument<I>(tensors), ...);
    } else {
      return std::tuple(argument<I>(tensors)...);
    }
  }

  /// For each input, whether it is of an argument at one of these positions.
  template <std::size_t... I>
  std::vector<bool> chosen() const {
    static_assert(((I < sizeof...(Arguments)) && ...), "the function has no argument at this position");
    std::vector<bool> flags(inputs.size());
    for (const std::size_t position : {I...}) {
      for (std::size_t i = start(position); i < ends[position]; ++i) flags[i] = true;
    }
    return flags;
  }

  /// The tensors of all arguments, and where those of each argument end.
  AnyTensors inputs;
  std::vector<std::size_t> ends;

 private:
  std::size_t start(std::size_t position) const { return position == 0 ? 0 : ends[position - 1]; }

  template <std::size_t I>
  decltype(auto) argument(const AnyTensors& tensors) const {
    if constexpr (holds_tensors<std::tuple_element_t<I, std::tuple<Arguments...>>>()) {
      return refilled(std::get<I>(arguments_), tensors.data() + start(I));
    } else {
      return std::get<I>(arguments_);
    }
  }

  template <std::size_t... I>
  AnyTensors call(const AnyTensors& given, std::index_sequence<I...> /*positions*/) {
    return flattened(result_.emplace(std::invoke(function_, argument<I>(given)...)));
  }

  const F& function_;
  std::tuple<const Arguments&...> arguments_;
  std::optional<Result> result_;
};

}  // namespace kiln::detail::transforms
