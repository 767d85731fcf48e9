#pragma once

#include <utility>

#include "kiln/tensor/tensor.hpp"

namespace kiln {

template <class B = Default>
class Cell;

namespace detail {

/// A cell of any backend. Copies refer to the same cell.
class AnyCell {
 public:
  /// Computes the value that a cell holding `previous` stores when it is set to `next`.
  using Adopt = AnyTensor (*)(const AnyTensor& previous, const AnyTensor& next);

  explicit AnyCell(const AnyTensor& value, Adopt adopt = nullptr);
  AnyCell(const AnyCell& other) noexcept;
  AnyCell(AnyCell&& other) noexcept;
  AnyCell& operator=(const AnyCell& other) noexcept;
  AnyCell& operator=(AnyCell&& other) noexcept;
  ~AnyCell();

  AnyTensor value() const;
  void set(const AnyTensor& value) const;

  /// An address that all references to one cell share. Null after a move.
  const void* identity() const { return state_.get(); }
  bool is_last_reference() const;

 private:
  friend class LockedCell;
  struct State;

  State& state() const;

  Ref<State> state_;
};

struct CellAccess {
  template <class B>
  static const AnyCell& any(const Cell<B>& cell) {
    return cell.any_;
  }
  template <class B>
  static Cell<B> typed(AnyCell any) {
    return Cell<B>(std::move(any));
  }
};

}  // namespace detail

/// A place for a tensor that changes over time. All mutable state lives in cells: parameters, buffers, an
/// optimizer's moments and learning rate, the random stream.
///
/// A `Cell` object is a reference: its copies see the same value. Several threads may use one cell.
template <class B>
class Cell {
 public:
  /// A new cell. If `value` is tracked the cell is a leaf of its own, whatever is set later.
  explicit Cell(const Tensor<B>& value) : any_(detail::erase(without_history(value)), adopter()) {}

  /// A snapshot: a later `set` does not change it.
  Tensor<B> value() const { return detail::typed<B>(any_.value()); }

  /// Replaces the value with a tensor of any shape, without that tensor's history.
  void set(const Tensor<B>& value) const { any_.set(detail::erase(value)); }

  friend bool operator==(const Cell& a, const Cell& b) { return a.any_.identity() == b.any_.identity(); }

 private:
  friend struct detail::CellAccess;

  explicit Cell(detail::AnyCell any) : any_(std::move(any)) {}

  static Tensor<B> without_history(const Tensor<B>& value) {
    if constexpr (Differentiable<B>) {
      if (value.requires_grad()) return detail::typed<B>(detail::GraphOf<B>::new_leaf(detail::erase(value)));
    }
    return value;
  }

  static detail::AnyCell::Adopt adopter() {
    if constexpr (Differentiable<B>) return &detail::GraphOf<B>::succeed;
    return nullptr;
  }

  detail::AnyCell any_;
};

}  // namespace kiln
