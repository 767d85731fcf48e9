#pragma once

#include <cstddef>
#include <unordered_map>

#include "kiln/autodiff/graph.hpp"

namespace kiln {
namespace detail {

/// A `Cell`, an `nn::Parameter` or anything else that holds a tensor.
template <class T>
concept HoldsTensor = requires(const T& holder) { erase(holder.value()); };

struct GradientsAccess;

}  // namespace detail

/// What `backward` returns: a gradient for each leaf that it reached, of that leaf's shape, dtype and device.
/// A key is a leaf tensor, or the parameter or cell that holds one.
class Gradients {
 public:
  /// The gradient of `leaf`. An `Error` if there is none.
  template <Differentiable B>
  Tensor<B> operator[](const Tensor<B>& leaf) const {
    return detail::typed<B>(at(detail::erase(leaf)));
  }
  auto operator[](const detail::HoldsTensor auto& holder) const { return (*this)[holder.value()]; }

  /// Whether there is a gradient for `leaf`.
  template <Differentiable B>
  bool contains(const Tensor<B>& leaf) const {
    return find(detail::erase(leaf)).defined();
  }
  bool contains(const detail::HoldsTensor auto& holder) const { return contains(holder.value()); }

  /// The number of leaves that have a gradient.
  std::size_t size() const { return entries_.size(); }

 private:
  friend struct detail::GradientsAccess;

  struct Entry {
    /// Keeps the key's address from being reused.
    Ref<detail::autodiff::Node> leaf;
    /// A tensor of the backend below the leaf's.
    detail::AnyTensor gradient;
  };

  /// An undefined tensor if there is no gradient.
  detail::AnyTensor find(const detail::AnyTensor& leaf) const;
  detail::AnyTensor at(const detail::AnyTensor& leaf) const;

  std::unordered_map<const detail::autodiff::Node*, Entry> entries_;
};

namespace detail {

struct GradientsAccess {
  static AnyTensor find(const Gradients& gradients, const AnyTensor& leaf) { return gradients.find(leaf); }
  static void insert(Gradients& gradients, const Ref<autodiff::Node>& leaf, AnyTensor gradient) {
    gradients.entries_.emplace(leaf.get(), Gradients::Entry{leaf, std::move(gradient)});
  }
};

}  // namespace detail
}  // namespace kiln
