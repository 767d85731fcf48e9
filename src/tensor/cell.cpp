#include "kiln/tensor/cell.hpp"

#include <utility>

#include "core/fail.hpp"
#include "ops/complex.hpp"
#include "runtime/stack.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::detail {
namespace {

/// What a transform carries ends with it, and a cell lives on.
AnyTensor storable(const AnyTensor& given) {
  AnyTensor value = without_derivatives(given);
  const RealParts reals({&value, 1});
  for (const AnyTensor& part : reals.tensors) {
    if (part.is_encoded() && !part.is_quantized())
      fail("vmap: a cell cannot hold a value for each sample; return the value instead, or call nn::eval");
  }
  return value;
}

}  // namespace

AnyCell::AnyCell(const AnyTensor& value, Adopt adopt) : state_(Ref<State>::make(storable(value), adopt)) {
  if (cell_observer != nullptr) cell_observer->on_creation(*this);
}

AnyCell::AnyCell(const AnyCell& other) noexcept = default;
AnyCell::AnyCell(AnyCell&& other) noexcept = default;
AnyCell& AnyCell::operator=(const AnyCell& other) noexcept { return *this = AnyCell(other); }

AnyCell& AnyCell::operator=(AnyCell&& other) noexcept {
  if (state_ && state_ != other.state_) state_->note_reassignment();
  state_ = std::move(other.state_);
  return *this;
}

AnyCell::~AnyCell() {
  if (cell_observer != nullptr) cell_observer->on_destruction(*this);
}

AnyCell::State& AnyCell::state() const {
  if (!state_) fail("the cell, or the module that held it, has been moved from");
  return *state_;
}

AnyTensor AnyCell::value() const {
  if (const LockedCell locked(*this); cell_observer == nullptr && !locked.initializer())
    return locked.value();
  initialize(*this);
  return cell_observer != nullptr ? cell_observer->read(*this) : LockedCell(*this).value();
}

void AnyCell::set(const AnyTensor& value) const {
  const AnyTensor stripped = value.is_encoded() ? storable(value) : AnyTensor();
  const AnyTensor& stored = stripped.defined() ? stripped : value;
  if (cell_observer != nullptr) return cell_observer->write(*this, stored);
  LockedCell(*this).update(stored);
}

bool AnyCell::is_last_reference() const { return state_.unique(); }

void LockedCell::update(const AnyTensor& value) {
  set(state_->reverts ? runtime::outcome_of_update(state_->value, value.checked(), runtime::OnFailure::revert)
                      : value);
}

void LockedCell::set(const AnyTensor& value) {
  state_->value = adopted(value);
  ++state_->version;
  state_->initializer = nullptr;
  state_->is_interrupted = false;
  if (state_->listener) state_->listener->on_store(state_->value, true);
}

void LockedCell::replace(const AnyTensor& value) {
  state_->value = value;
  ++state_->version;
  if (state_->listener) state_->listener->on_store(state_->value, false);
}

void initialize(const AnyCell& cell) {
  const auto [initializer, placeholder] = [&] {
    const LockedCell locked(cell);
    return std::pair(locked.initializer(), locked.initializer() ? locked.value() : AnyTensor());
  }();
  if (!initializer) return;
  // Run the initializer unlocked, since drawing random numbers locks other cells.
  const AnyTensor value = (*initializer)(placeholder);
  LockedCell locked(cell);
  if (locked.initializer() != initializer) return;
  locked.restate(value);
  locked.initializer() = nullptr;
}

}  // namespace kiln::detail
