#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "kiln/kernel/value.hpp"

namespace kiln {
namespace detail::kernel {

/// A buffer or a variable of the kernel that is being written.
struct Place {
  std::uint64_t writer = 0;
  int buffer = 0;
};

}  // namespace detail::kernel

namespace ir {

/// A value of one thread that can be changed. A copy is another variable.
class Variable {
 public:
  Variable(const Variable& other);
  Variable(Variable&& other) noexcept = default;
  ~Variable() = default;

  /// The value that it has here.
  operator Value() const;

  /// The value must fit without a cast: no real into an integer, and no wider type into a narrower one.
  Variable& operator=(const Value& value);
  Variable& operator=(const Variable& other) { return *this = Value(other); }  // NOLINT(*-self-assignment)
  Variable& operator+=(const Value& value) { return *this = *this + value; }
  Variable& operator-=(const Value& value) { return *this = *this - value; }
  Variable& operator*=(const Value& value) { return *this = *this * value; }
  Variable& operator/=(const Value& value) { return *this = *this / value; }
  Variable& operator&=(const Value& value) { return *this = *this & value; }
  Variable& operator|=(const Value& value) { return *this = *this | value; }
  Variable& operator^=(const Value& value) { return *this = *this ^ value; }
  Variable& operator<<=(const Value& value) { return *this = *this << value; }
  Variable& operator>>=(const Value& value) { return *this = *this >> value; }

 private:
  friend class Builder;
  explicit Variable(detail::kernel::Place place) : place_(place) {}

  detail::kernel::Place place_;
};

/// A tensor's elements in row-major order.
class Input {
 public:
  /// Loads an element here. An index out of range touches no other memory, and fails the launch.
  Value operator[](const Value& index) const;

  /// The number of elements, and the size of an axis, which may count from the end.
  Value size() const;
  Value size(int axis) const;

 protected:
  explicit Input(detail::kernel::Place place) : place_(place) {}
  const detail::kernel::Place& place() const { return place_; }

 private:
  friend class Builder;

  detail::kernel::Place place_;
};

/// An output or workgroup memory. It starts as zeros, and may be read too.
class Output : public Input {
 public:
  /// What `y[i]` gives: the value that was loaded there, and the target of `y[i] = value`.
  class Element : public Value {
   public:
    Element(const Element&) = default;
    ~Element() = default;

    // NOLINTBEGIN(*-unconventional-assign-operator, *-self-assignment): these write a store.
    void operator=(const Value& value) &&;
    void operator=(const Element& other) && { store(other); }
    // NOLINTEND(*-unconventional-assign-operator, *-self-assignment)
    void operator+=(const Value& value) && { store(*this + value); }
    void operator-=(const Value& value) && { store(*this - value); }
    void operator*=(const Value& value) && { store(*this * value); }
    void operator/=(const Value& value) && { store(*this / value); }

   private:
    friend class Output;
    Element(const Value& loaded, detail::kernel::Place place, const Value& index)
        : Value(loaded), place_(place), index_(index) {}
    void store(const Value& value) const;

    detail::kernel::Place place_;
    Value index_;
  };

  Element operator[](const Value& index) const { return {Input::operator[](index), place(), index}; }

  // These change an element that other threads may be changing too, and return what it held. They take i32,
  // i64 and reals. Only `atomic_add` has a gradient.
  Value atomic_add(const Value& index, const Value& value) const;
  Value atomic_min(const Value& index, const Value& value) const;
  Value atomic_max(const Value& index, const Value& value) const;
  Value atomic_exchange(const Value& index, const Value& value) const;

 private:
  friend class Builder;
  using Input::Input;
};

struct KernelOptions {
  /// The threads that share workgroup memory and barriers: 1 to 1024.
  int workgroup_size = 256;
};

/// Writes down what one thread of a kernel does.
///
/// A buffer without a dtype takes any real one. If a launch gives f64 for such a buffer, all that would be
/// computed in f32 is computed in f64.
class Builder {
 public:
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() = default;

  // A launch gives each kind in the order in which it is declared. Names are identifiers, and all differ.
  Input input(std::string name, std::optional<DType> dtype = {});
  Output output(std::string name, std::optional<DType> dtype = {});
  /// A number that each launch gives anew: an i32, an i64, an f32 or an f64.
  Value scalar(std::string name, DType dtype = DType::f32);

  /// Memory that the threads of a workgroup share.
  Output shared(std::string name, int size, std::optional<DType> dtype = {});

  /// A variable of the type of `initial`, visible to the end of its loop or branch. Messages use the name.
  Variable var(const Value& initial);
  Variable var(std::string name, const Value& initial);

  /// The thread's number in the launch, and their count.
  Value thread();
  Value threads();
  /// The workgroup's number, and the thread's within it.
  Value workgroup();
  Value local();

  /// Runs `body` in the threads where `condition` holds, and `otherwise` in the rest.
  void branch(const Value& condition, const std::function<void()>& body,
              const std::function<void()>& otherwise = {});

  /// Runs `body` for each integer from `begin` up to `end`, which is left out. The bounds are read once, and
  /// may differ between threads.
  void loop(const Value& begin, const Value& end, const std::function<void(Value)>& body);
  /// The same in steps. A negative one counts down, and 0 runs nothing.
  void loop(const Value& begin, const Value& end, const Value& step, const std::function<void(Value)>& body);

  /// Waits for the whole workgroup, whose stores are then visible to all its threads. All must reach it, and
  /// a launch must then have whole workgroups.
  void barrier();

 private:
  friend struct detail::kernel::Access;
  explicit Builder(std::uint64_t writer) : writer_(writer) {}

  std::uint64_t writer_;
};

/// The program that `write` writes. It is called once, before this returns. A mistake in the program is an
/// `Error` in the kernel's own names.
Program kernel(std::string name, const std::function<void(Builder&)>& write,
               const KernelOptions& options = {});

}  // namespace ir
}  // namespace kiln
