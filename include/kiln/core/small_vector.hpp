#pragma once

#include <cstddef>
#include <initializer_list>
#include <new>
#include <utility>

namespace kiln::detail {

/// A vector whose first `N` elements need no allocation. An op's inputs and results travel in these, since
/// a call to `malloc` would be a tenth of the cost of a small op.
template <class T, std::size_t N>
class SmallVector {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): `= default` would let `{}` zero the storage.
  SmallVector() noexcept {}
  explicit SmallVector(std::size_t count) { resize(count); }
  SmallVector(std::initializer_list<T> values) { append(values); }
  SmallVector(const SmallVector& other) { append(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other);
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      reset();
      take(other);
    }
    return *this;
  }
  ~SmallVector() { destroy(); }

  /// A vector of the arguments, moved where they can be; an initializer list would copy them.
  template <class... Values>
  static SmallVector of(Values&&... values) {
    SmallVector made;
    (made.emplace_back(std::forward<Values>(values)), ...);
    return made;
  }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T* data() noexcept { return data_; }
  const T* data() const noexcept { return data_; }
  T* begin() noexcept { return data_; }
  const T* begin() const noexcept { return data_; }
  T* end() noexcept { return data_ + size_; }
  const T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t index) noexcept { return data_[index]; }
  const T& operator[](std::size_t index) const noexcept { return data_[index]; }
  T& back() noexcept { return data_[size_ - 1]; }
  const T& back() const noexcept { return data_[size_ - 1]; }

  /// The arguments must not refer to an element, since growing moves the elements first.
  template <class... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    if (size_ == capacity_) [[unlikely]]
      grow(2 * capacity_);
    T* const element = ::new (static_cast<void*>(data_ + size_)) T(std::forward<Arguments>(arguments)...);
    ++size_;
    return *element;
  }
  void push_back(T value) { emplace_back(std::move(value)); }
  void pop_back() noexcept { data_[--size_].~T(); }

  void reserve(std::size_t count) {
    if (count > capacity_) grow(count);
  }
  void resize(std::size_t count) {
    while (size_ > count) pop_back();
    while (size_ < count) emplace_back();
  }
  void clear() noexcept {
    for (T& value : *this) value.~T();
    size_ = 0;
  }

 private:
  T* inline_data() noexcept { return reinterpret_cast<T*>(storage_); }

  template <class Range>
  void append(const Range& values) {
    for (const T& value : values) emplace_back(value);
  }

  [[gnu::noinline]] void grow(std::size_t capacity) {
    const std::size_t count = size_;
    T* const larger = static_cast<T*>(::operator new(capacity * element_bytes));
    for (std::size_t i = 0; i < count; ++i) ::new (static_cast<void*>(larger + i)) T(std::move(data_[i]));
    reset();
    data_ = larger;
    size_ = count;
    capacity_ = capacity;
  }

  void destroy() noexcept {
    clear();
    if (capacity_ > N) ::operator delete(static_cast<void*>(data_));
  }

  void reset() noexcept {
    destroy();
    data_ = inline_data();
    capacity_ = N;
  }

  void take(SmallVector& other) noexcept {
    if (other.capacity_ > N) {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
      return;
    }
    for (T& value : other) ::new (static_cast<void*>(data_ + size_++)) T(std::move(value));
    other.clear();
  }

  // NOLINTNEXTLINE(bugprone-sizeof-expression): `T` may be a pointer.
  static constexpr std::size_t element_bytes = sizeof(T);

  T* data_ = inline_data();
  std::size_t size_ = 0;
  std::size_t capacity_ = N;
  alignas(T) std::byte storage_[N * element_bytes];
};

}  // namespace kiln::detail
