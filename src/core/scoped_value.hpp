#pragma once

#include <type_traits>
#include <utility>

namespace kiln::detail {

/// Sets a variable for the duration of a scope, and then restores its old value.
template <class T>
class ScopedValue {
 public:
  [[nodiscard]] ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), outer_(std::exchange(variable, std::move(value))) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = std::move(outer_); }

 private:
  T& variable_;
  T outer_;
};

}  // namespace kiln::detail
