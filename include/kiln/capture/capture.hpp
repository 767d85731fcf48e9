#pragma once

#include <functional>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/tensor/trees.hpp"

namespace kiln {
namespace detail::capture {

/// What a function returned: its tensors, and the object that they were taken out of.
struct Returned {
  std::vector<AnyTensor> tensors;
  std::shared_ptr<const void> shell;
};

using Body = std::function<Returned(std::span<AnyTensor>)>;

/// The recordings of one function.
class Recordings {
 public:
  Recordings();
  Recordings(Recordings&& other) noexcept;
  Recordings& operator=(Recordings&& other) noexcept;
  ~Recordings();

  /// Replays the recording that fits, or runs `body` and records it. `function` is the memory of the
  /// user's function object.
  Returned call(std::span<AnyTensor> arguments, const Body& body, std::span<const std::byte> function);

 private:
  struct Impl;

  std::unique_ptr<Impl> impl_;
};

/// Calls `visit` on the erased form of each tensor in a result.
template <class T, class Visit>
void for_each_tensor(T& item, const Visit& visit) {
  for_each_leaf(item, [&]<class Leaf>(Leaf& leaf) {
    static_assert(
        is_tensor<Leaf>,
        "a captured function returns nothing, a tensor, or a tuple, pair, array or vector of tensors");
    visit(TensorAccess::any(leaf));
  });
}

/// Moves `tensors` into the tensors of `item`, in order.
template <class T>
void fill(T& item, std::span<AnyTensor> tensors) {
  auto next = tensors.begin();
  for_each_tensor(item, [&](AnyTensor& tensor) { tensor = std::move(*next++); });
}

}  // namespace detail::capture

/// A function that records its ops on the first two calls and replays them on later ones; see `capture`.
template <class Function>
class Captured {
 public:
  explicit Captured(Function function) : function_(std::move(function)) {}

  /// One step of the function. Numbers that change from call to call go in as tensors, or live in a `Cell`.
  template <class... B>
  auto operator()(Tensor<B>... arguments) {
    using Result = std::remove_cvref_t<std::invoke_result_t<Function&, Tensor<B>...>>;
    using Held = std::conditional_t<std::is_void_v<Result>, std::tuple<>, Result>;

    const auto body = [&](std::span<detail::AnyTensor> inputs) {
      std::tuple<Tensor<B>...> stand_ins;
      detail::capture::fill(stand_ins, inputs);
      const auto shell = std::make_shared<Held>();
      if constexpr (std::is_void_v<Result>) {
        std::apply(function_, std::move(stand_ins));
      } else {
        *shell = std::apply(function_, std::move(stand_ins));
      }
      detail::capture::Returned returned{{}, shell};
      detail::capture::for_each_tensor(
          *shell, [&](detail::AnyTensor& tensor) { returned.tensors.push_back(std::move(tensor)); });
      return returned;
    };
    detail::AnyTensors inputs = detail::AnyTensors::of(detail::erase(std::move(arguments))...);
    detail::capture::Returned returned =
        recordings_.call(inputs, std::ref(body), std::as_bytes(std::span(std::addressof(function_), 1)));

    if constexpr (!std::is_void_v<Result>) {
      Result result = *static_cast<const Result*>(returned.shell.get());
      detail::capture::fill(result, returned.tensors);
      return result;
    }
  }

 private:
  Function function_;
  detail::capture::Recordings recordings_;
};

/// Makes a function of tensors cheap to repeat: as a CUDA graph on CUDA, as a list of planned ops elsewhere.
///
/// It runs `function` until two calls have done the same, and then replays their ops. A replay sees its new
/// arguments and the present contents of the cells that `function` used (parameters, buffers, optimizer
/// state, learning rates, the random stream). New shapes, dtypes, devices or modes record again, and so does
/// a tensor or a module that was assigned to. A function whose calls differ, or that stores a tensor outside,
/// is never replayed.
///
/// By calling this you promise that the host numbers and branches that were the same in those two calls stay
/// so. The function must keep to one device and must not read a tensor to the host, and gradients do not flow
/// into or out of the call.
template <class Function>
Captured<Function> capture(Function function) {
  return Captured<Function>(std::move(function));
}

}  // namespace kiln
