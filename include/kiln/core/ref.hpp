#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace kiln {

/// The base of objects that a `Ref` owns.
class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;
  virtual ~RefCounted() = default;

  static void* operator new(std::size_t bytes);
  static void operator delete(void* object, std::size_t bytes) noexcept;

 private:
  template <class T>
  friend class Ref;

  mutable std::atomic<std::int32_t> references_{1};
};

/// A thread-safe shared pointer, one word wide. Unlike `std::shared_ptr` it tells reliably whether it
/// is the last reference, which is what lets an op write over its input.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) noexcept : object_(other.object_) { retain(); }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  template <std::derived_from<T> Derived>
  Ref(Ref<Derived> other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    // The sole owner cannot race with anyone, so it skips the atomic decrement.
    if (object_ && (unique() || counter().fetch_sub(1, std::memory_order_acq_rel) == 1)) delete object_;
  }

  /// Constructs a `T` and returns the first reference to it.
  template <class... Arguments>
  static Ref make(Arguments&&... arguments) {
    Ref made;
    made.object_ = new T(std::forward<Arguments>(arguments)...);
    return made;
  }

  /// Takes over a reference to a base object that is known to be a `T`.
  template <class Base>
  static Ref downcast(Ref<Base> base) noexcept {
    Ref derived;
    derived.object_ = static_cast<T*>(std::exchange(base.object_, nullptr));
    return derived;
  }

  T* get() const noexcept { return object_; }
  T& operator*() const noexcept { return *object_; }
  T* operator->() const noexcept { return object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }

  /// Whether nothing else refers to the object.
  bool unique() const noexcept { return counter().load(std::memory_order_acquire) == 1; }

  /// The number of references to the object.
  int use_count() const noexcept { return counter().load(std::memory_order_acquire); }

  friend bool operator==(const Ref&, const Ref&) = default;

 private:
  template <class Other>
  friend class Ref;

  std::atomic<std::int32_t>& counter() const noexcept {
    return static_cast<const RefCounted*>(object_)->references_;
  }
  void retain() const noexcept {
    if (object_) counter().fetch_add(1, std::memory_order_relaxed);
  }

  T* object_ = nullptr;
};

}  // namespace kiln
