#pragma once

#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/core/fwd.hpp"
#include "kiln/ops/subscript.hpp"

namespace kiln {

namespace detail {
namespace autodiff {
struct Graph;
}

template <class B>
struct Differentiation {};
template <class B, class Checkpointing>
struct Differentiation<Autodiff<B, Checkpointing>> {
  using Graph = autodiff::Graph;
};

/// A dependent alias, so that only a program that uses `Autodiff` needs the definition of `Graph`.
template <class B>
using GraphOf = typename Differentiation<B>::Graph;

}  // namespace detail

/// A backend that records how its tensors were computed: an `Autodiff`.
template <class B>
concept Differentiable = requires { typename detail::GraphOf<B>; };

namespace detail {

/// A `Cell`, an `nn::Parameter` or anything else that holds a tensor.
template <class T>
concept HoldsTensor = requires(const T& holder) { detail::erase(holder.value()); };

/// A tensor of any differentiable backend, given directly or as the cell or parameter that holds it.
struct GradientKey {
  template <Differentiable B>
  GradientKey(const Tensor<B>& given) : tensor(erase(given)) {}
  GradientKey(const HoldsTensor auto& holder) : GradientKey(holder.value()) {}
  explicit GradientKey(AnyTensor variable) : tensor(std::move(variable)) {}

  AnyTensor tensor;
};

/// An optional list of `GradientKey`s, given in braces or as a vector.
struct GradientKeys {
  GradientKeys() = default;
  GradientKeys(std::initializer_list<GradientKey> given) : keys(std::in_place, given) {}
  template <class Item>
  GradientKeys(const std::vector<Item>& given) : keys(std::in_place, given.begin(), given.end()) {}

  std::optional<std::vector<GradientKey>> keys;
};

}  // namespace detail

struct BackwardOptions {
  /// Keeps what the gradient rules saved, so that backward can run through the graph again.
  bool retain_graph = false;
  /// Records the backward pass itself, so that the gradients can be differentiated. It retains the graph too.
  bool create_graph = false;
  /// The only tensors, parameters or cells whose gradients are wanted: `{x, model.weight}` or a vector. They
  /// need not be leaves. The parts of the graph that lead to none of them are neither run nor freed.
  detail::GradientKeys inputs = {};
  /// Skips the all-reduce of distributed leaves' gradients, so that they can be accumulated locally and then
  /// passed to `distributed::reduce_gradients`.
  bool skip_reduction = false;
};

}  // namespace kiln
