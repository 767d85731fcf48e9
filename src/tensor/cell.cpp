#include "kiln/tensor/cell.hpp"

#include "tensor/cell_state.hpp"

namespace kiln::detail {

AnyCell::AnyCell(const AnyTensor& value, Adopt adopt) : state_(Ref<State>::make(value.checked(), adopt)) {
  if (cell_observer != nullptr) cell_observer->on_creation(*this);
}

AnyCell::AnyCell(const AnyCell& other) noexcept = default;
AnyCell& AnyCell::operator=(const AnyCell& other) noexcept = default;
AnyCell::~AnyCell() = default;

AnyTensor AnyCell::value() const {
  if (cell_observer != nullptr) cell_observer->before_read(*this);
  return LockedCell(*this).value();
}

void AnyCell::set(const AnyTensor& value) const {
  LockedCell(*this).set(value);
  if (cell_observer != nullptr) cell_observer->on_write(*this);
}

bool AnyCell::is_last_reference() const { return state_.unique(); }

}  // namespace kiln::detail
