#include "kiln/tensor/setting.hpp"

#include "tensor/cell_state.hpp"

namespace kiln::detail {

Setting::Setting(std::int64_t value) : value_(std::make_shared<std::atomic<std::int64_t>>(value)) {}

Setting& Setting::operator=(const Setting& other) {
  if (this != &other) set(other.get());
  return *this;
}

Setting& Setting::operator=(Setting&& other) noexcept {
  if (this == &other) return *this;
  if (value_) value_->store(retired);
  value_ = std::move(other.value_);
  return *this;
}

std::int64_t Setting::get() const {
  if (!value_) return 0;
  return cell_observer != nullptr ? cell_observer->read(value_) : value_->load();
}

void Setting::set(std::int64_t value) const {
  if (!value_) value_ = Setting().value_;
  if (cell_observer != nullptr) return cell_observer->write(value_, value);
  value_->store(value);
}

bool Setting::advance(std::int64_t count, std::int64_t limit) const {
  if (cell_observer != nullptr && value_) return cell_observer->advance(value_, count, limit);
  const std::int64_t sum = get() + count;
  if (sum <= limit) set(sum);
  return sum <= limit;
}

}  // namespace kiln::detail
