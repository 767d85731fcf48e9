#pragma once

#include "kiln/tensor/cell.hpp"

namespace kiln {
namespace detail {

/// A module's field that owns a cell. It copies like a value, so `auto best = model` is a snapshot.
template <class B, bool Trainable>
class Field {
 public:
  /// A field with a cell of its own.
  explicit Field(const Tensor<B>& value) : cell_(initial(value)) {}

  /// A copy has a cell of its own; a moved field takes its cell along, so optimizers follow it.
  Field(const Field& other) : cell_(other.value()) {}
  Field(Field&& other) noexcept = default;

  /// Assigning a copy keeps this field's cell, so `model = best` leaves its optimizer working.
  Field& operator=(const Field& other) {
    if (this == &other) return *this;
    if (CellAccess::any(cell_).identity() == nullptr) {
      cell_ = Cell<B>(other.value());
    } else {
      set(other.value());
    }
    return *this;
  }
  /// Assigning by a move replaces the cell, which an existing optimizer then no longer trains.
  Field& operator=(Field&& other) noexcept = default;
  ~Field() = default;

  /// A snapshot of the value.
  Tensor<B> value() const { return cell_.value(); }

  /// Replaces the value.
  void set(const Tensor<B>& value) { cell_.set(value); }

  /// From now on this field shares the cell of `other`.
  void tie(const Field& other) { cell_ = other.cell_; }

  /// A reference to the cell.
  const Cell<B>& cell() const { return cell_; }

 private:
  static Tensor<B> initial(const Tensor<B>& value) {
    if constexpr (Trainable && Differentiable<B>) return value.require_grad();
    return value.detach();
  }

  Cell<B> cell_;
};

}  // namespace detail

namespace nn {

/// A tensor that a module learns. On a differentiable backend its value is a leaf.
template <class B = Default>
class Parameter : public detail::Field<B, true> {
 public:
  explicit Parameter(const Tensor<B>& value) : detail::Field<B, true>(value) {}
};

/// A tensor that a module keeps but does not learn, such as a running mean.
template <class B = Default>
class Buffer : public detail::Field<B, false> {
 public:
  explicit Buffer(const Tensor<B>& value) : detail::Field<B, false>(value) {}
};

}  // namespace nn
}  // namespace kiln
