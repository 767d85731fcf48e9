#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <unordered_map>

#include "kiln/autodiff/graph.hpp"

namespace kiln {
namespace detail {
struct GradientsAccess;

/// Whether the gradients of distributed leaves have been combined over the ranks.
enum class Reduced : std::uint8_t { none_needed, not_yet, already };
}  // namespace detail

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

  bool contains(const detail::GradientKey& key) const { return entry_of(key.tensor) != nullptr; }

  /// The number of tensors that have a gradient.
  std::size_t size() const { return entries_.size(); }

  /// Replaces or adds the gradient of `key`, which is tracked and has its shape, dtype and device.
  template <Differentiable B>
  void set(const detail::GradientKey& key, const Tensor<B>& gradient) {
    assign(key.tensor, detail::erase(gradient)).is_given = true;
  }

  /// Accumulates the gradients of another backward pass, whose keys may differ.
  Gradients& operator+=(const Gradients& other);
  Gradients& operator*=(double factor);
  Gradients& operator/=(double divisor) { return *this *= 1 / divisor; }

 private:
  friend struct detail::GradientsAccess;

  struct Entry {
    /// Keeps the node's address from being reused.
    detail::autodiff::Edge key;
    /// A tensor of the backend below the key's. Without a history it may have a half type instead of `dtype`.
    detail::AnyTensor gradient;
    DType dtype = DType::f32;
    /// Where the gradient came from, under `create_graph`.
    detail::autodiff::Edge history = {};
    /// The key's backend, if there is a history.
    detail::Executor* top = nullptr;
    /// Whether the gradient came from `set`, and so may have been reduced over the ranks by hand.
    bool is_given = false;

    /// `on` returns the gradient on `executor`, or on the backend below if null. `take` is its inverse.
    detail::AnyTensor on(detail::Executor* executor) const;
    void take(detail::AnyTensor value, detail::Executor* executor);
  };

  /// An undefined tensor if there is no gradient.
  detail::AnyTensor find(const detail::AnyTensor& key) const;
  detail::AnyTensor at(const detail::AnyTensor& key) const;
  Entry& assign(const detail::AnyTensor& key, const detail::AnyTensor& gradient);
  Entry* entry_of(const detail::autodiff::Edge& key);
  const Entry* entry_of(const detail::AnyTensor& key) const;
  void change_each(const std::function<detail::AnyTensor(detail::AnyTensor)>& change);

  std::unordered_multimap<const detail::autodiff::Node*, Entry> entries_;
  /// Whether `BackwardOptions::inputs` chose the entries.
  bool is_selection_ = false;
  detail::Reduced reduced_ = detail::Reduced::none_needed;
  /// Set by a `GradScaler`: a rank-0 bool that is false if an optimizer must skip these gradients.
  detail::AnyTensor is_usable_;
};

namespace detail {

struct GradientsAccess {
  static AnyTensor find(const Gradients& gradients, const AnyTensor& key) { return gradients.find(key); }
  static void assign(Gradients& gradients, const AnyTensor& key, const AnyTensor& gradient) {
    gradients.assign(key, gradient);
  }
  /// As `find`, but without a history, and an f32 gradient may come in a half type that holds it exactly.
  static AnyTensor find_unwidened(const Gradients& gradients, const AnyTensor& key);
  /// `gradient` is a `Variable` if `is_recorded`. Otherwise it may have a half type instead of `dtype`.
  static void insert(Gradients& gradients, const autodiff::Edge& key, const AnyTensor& gradient, DType dtype,
                     bool is_recorded);
  static void change_each(Gradients& gradients, const std::function<AnyTensor(AnyTensor)>& change) {
    gradients.change_each(change);
  }
  /// Whether the gradient of `key` comes from `Gradients::set`.
  static bool is_given(const Gradients& gradients, const AnyTensor& key) {
    const Gradients::Entry* const entry = gradients.entry_of(key);
    return entry != nullptr && entry->is_given;
  }
  static void for_each_node(const Gradients& gradients, const auto& visit) {
    for (const auto& [node, entry] : gradients.entries_) visit(*entry.key.node);
  }
  static auto& is_usable(auto& gradients) { return gradients.is_usable_; }
  static auto& reduced(auto& gradients) { return gradients.reduced_; }
  /// A leaf's gradient as a tensor of the backend below, or an undefined one.
  static AnyTensor of_leaf(Gradients& gradients, const Ref<autodiff::Node>& leaf);
  static void set_leaf(Gradients& gradients, const Ref<autodiff::Node>& leaf, const AnyTensor& gradient);
  static void mark_as_selection(Gradients& gradients) { gradients.is_selection_ = true; }
};

}  // namespace detail
}  // namespace kiln
