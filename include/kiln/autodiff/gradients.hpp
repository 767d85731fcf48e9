#pragma once

#include <cstddef>
#include <unordered_map>

#include "kiln/autodiff/graph.hpp"

namespace kiln {
namespace detail {
struct GradientsAccess;
}

/// What `backward` returns: a gradient for each leaf that it reached, and for each tensor that asked with
/// `retain_grad`, of that tensor's shape, dtype and device. A key is such a tensor, or the parameter or cell
/// that holds one.
class Gradients {
 public:
  /// The gradient of `key`. An `Error` if there is none.
  template <Differentiable B>
  Tensor<B> operator[](const Tensor<B>& key) const {
    return detail::typed<B>(at(detail::erase(key)));
  }
  auto operator[](const detail::HoldsTensor auto& holder) const { return (*this)[holder.value()]; }

  /// Whether there is a gradient for `key`.
  bool contains(const detail::GradientKey& key) const { return find(key.tensor).defined(); }

  /// The number of tensors that have a gradient.
  std::size_t size() const { return entries_.size(); }

 private:
  friend struct detail::GradientsAccess;

  struct Entry {
    /// Keeps the node's address from being reused.
    detail::autodiff::Edge key;
    /// A tensor of the backend below the key's.
    detail::AnyTensor gradient;
    /// Where the gradient came from, under `create_graph`.
    detail::autodiff::Edge history;
  };

  /// An undefined tensor if there is no gradient.
  detail::AnyTensor find(const detail::AnyTensor& key) const;
  detail::AnyTensor at(const detail::AnyTensor& key) const;

  std::unordered_multimap<const detail::autodiff::Node*, Entry> entries_;
  /// Whether `BackwardOptions::inputs` chose the entries.
  bool is_selection_ = false;
};

namespace detail {

struct GradientsAccess {
  static AnyTensor find(const Gradients& gradients, const AnyTensor& key) { return gradients.find(key); }
  static void insert(Gradients& gradients, const autodiff::Edge& key, AnyTensor gradient,
                     autodiff::Edge history) {
    gradients.entries_.emplace(key.node.get(),
                               Gradients::Entry{key, std::move(gradient), std::move(history)});
  }
  static void mark_as_selection(Gradients& gradients) { gradients.is_selection_ = true; }
};

}  // namespace detail
}  // namespace kiln
