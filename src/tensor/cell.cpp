#include "kiln/tensor/cell.hpp"

#include <mutex>

namespace kiln::detail {

struct AnyCell::State : RefCounted {
  State(AnyTensor initial, Adopt adopter) : value(std::move(initial)), adopt(adopter) {}

  std::mutex mutex;
  AnyTensor value;
  Adopt adopt;
};

AnyCell::AnyCell(const AnyTensor& value, Adopt adopt) : state_(Ref<State>::make(value.checked(), adopt)) {}

AnyCell::AnyCell(const AnyCell& other) noexcept = default;
AnyCell& AnyCell::operator=(const AnyCell& other) noexcept = default;
AnyCell::~AnyCell() = default;

AnyTensor AnyCell::value() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->value;
}

void AnyCell::set(const AnyTensor& value) const {
  const std::scoped_lock lock(state_->mutex);
  state_->value = state_->adopt != nullptr ? state_->adopt(state_->value, value) : value.checked();
}

}  // namespace kiln::detail
