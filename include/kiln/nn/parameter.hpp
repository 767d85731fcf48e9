#pragma once

#include <optional>
#include <utility>

#include "kiln/nn/resident.hpp"

namespace kiln {
namespace nn {

/// The base of `Parameter` and `Buffer`, which owns a cell. It copies like a value, so `auto best = model` is
/// a snapshot. A copy that is destroyed unchanged, such as a by-value argument or loop variable, passes its
/// gradient on to the original.
template <class B, bool Trainable>
class Field {
 public:
  explicit Field(const Tensor<B>& value) : cell_(initial(value)) {}

  /// A copy has a cell of its own; a moved field takes its cell along, so optimizers follow it.
  Field(const Field& other) : cell_(other.copy()) { resident_.note_copy_of(other.resident_); }
  Field(Field&& other) noexcept : cell_(std::move(other.cell_)) { resident_.note_move_from(other.resident_); }

  /// Assigning a copy keeps this field's cell, so `model = best` leaves its optimizer working.
  Field& operator=(const Field& other) {
    if (this == &other) return *this;
    if (detail::CellAccess::any(cell_).identity() == nullptr) return *this = Field(other);
    set(other.value());
    return *this;
  }
  /// Move assignment replaces the cell. An optimizer of the module switches to the new cell.
  Field& operator=(Field&& other) noexcept {
    if (this == &other) return *this;
    cell_ = std::move(other.cell_);
    resident_.note_move_from(other.resident_);
    return *this;
  }
  ~Field() = default;

  /// A snapshot of the value.
  Tensor<B> value() const { return cell_.value(); }

  void set(const Tensor<B>& value) { cell_.set(value); }

  /// From now on this field shares the cell of `other`.
  void tie(const Field& other) {
    cell_ = other.cell_;
    resident_.rebind();
  }

  const Cell<B>& cell() const { return cell_; }

 private:
  friend struct detail::Inventory;

  /// Makes a new cell with this value, without the id that marks the original as a distributed leaf.
  Cell<B> copy() const {
    detail::AnyTensor value = detail::value_to_copy(detail::CellAccess::any(cell_));
    if constexpr (Differentiable<B>) value = detail::GraphOf<B>::unmarked(value);
    return Cell<B>(detail::typed<B>(std::move(value)));
  }

  static Tensor<B> initial(const Tensor<B>& value) {
    if constexpr (Trainable && Differentiable<B>) {
      if (!detail::erase(value).is_quantized()) return value.require_grad();
    }
    return value.detach();
  }

  Cell<B> cell_;
  detail::Resident resident_{detail::CellAccess::any(cell_), Trainable};
};

/// A tensor that a module learns. On a differentiable backend its value is a leaf, unless it is frozen or
/// quantized.
template <class B = Default>
class Parameter : public Field<B, true> {
 public:
  explicit Parameter(const Tensor<B>& value) : Field<B, true>(value) {}
};

/// A tensor that a module keeps but does not learn, such as a running mean.
template <class B = Default>
class Buffer : public Field<B, false> {
 public:
  explicit Buffer(const Tensor<B>& value) : Field<B, false>(value) {}
};

/// The training flag of a module that behaves differently in evaluation. It starts in training mode, and
/// `nn::train` and `nn::eval` set it.
class Mode {
 public:
  Mode() = default;
  Mode(const Mode& other) : setting_(other.setting_) { resident_.note_copy_of(other.resident_); }
  Mode(Mode&& other) noexcept : setting_(std::move(other.setting_)) {
    resident_.note_move_from(other.resident_);
  }
  Mode& operator=(const Mode& other) {
    if (this != &other) setting_ = other.setting_;
    return *this;
  }
  Mode& operator=(Mode&& other) noexcept {
    setting_ = std::move(other.setting_);
    resident_.note_move_from(other.resident_);
    return *this;
  }
  ~Mode() = default;

  bool is_training() const { return setting_.get() != 0; }

 private:
  friend struct detail::Inventory;

  detail::Setting setting_{1};
  detail::Resident resident_{setting_};
};

}  // namespace nn

namespace detail {

template <class B>
Tensor<B> value_or_undefined(const std::optional<nn::Parameter<B>>& parameter) {
  return parameter ? parameter->value() : Tensor<B>();
}

}  // namespace detail
}  // namespace kiln
