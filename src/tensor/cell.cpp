#include "kiln/tensor/cell.hpp"

#include "core/fail.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::detail {

AnyCell::AnyCell(const AnyTensor& value, Adopt adopt) : state_(Ref<State>::make(value.checked(), adopt)) {
  if (cell_observer != nullptr) cell_observer->on_creation(*this);
}

AnyCell::AnyCell(const AnyCell& other) noexcept = default;
AnyCell::AnyCell(AnyCell&& other) noexcept = default;
AnyCell& AnyCell::operator=(const AnyCell& other) noexcept = default;
AnyCell& AnyCell::operator=(AnyCell&& other) noexcept = default;
AnyCell::~AnyCell() = default;

AnyCell::State& AnyCell::state() const {
  if (!state_) fail("the cell, or the module that held it, has been moved from");
  return *state_;
}

AnyTensor AnyCell::value() const {
  return cell_observer != nullptr ? cell_observer->read(*this) : LockedCell(*this).value();
}

void AnyCell::set(const AnyTensor& value) const {
  if (cell_observer != nullptr) return cell_observer->write(*this, value);
  LockedCell(*this).set(value);
}

bool AnyCell::is_last_reference() const { return state_.unique(); }

}  // namespace kiln::detail
