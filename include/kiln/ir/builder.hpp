#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "kiln/ir/value.hpp"

namespace kiln {
namespace detail::kernel {

/// A buffer or a variable of the kernel that is being written.
struct Place {
  std::uint64_t writer = 0;
  int buffer = 0;
};

}  // namespace detail::kernel

namespace ir {

/// A mutable per-thread variable. Copying it declares a new variable.
class Variable {
 public:
  Variable(const Variable& other);
  Variable(Variable&& other) noexcept = default;
  ~Variable() = default;

  /// Reads the variable's value at this point of the kernel.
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
  /// Loads an element at this point of the kernel. An out-of-range index fails the launch, and touches no
  /// memory outside the buffer.
  Value operator[](const Value& index) const;

  /// The number of elements, and the size of an axis, which may count from the end.
  Value size() const;
  Value size(int axis) const;

 protected:
  explicit Input(detail::kernel::Place place) : place_(place) {}
  const detail::kernel::Place& place() const { return place_; }

 private:
  friend class Builder;
  friend struct detail::kernel::Access;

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

  // The atomics take i32, i64 and reals, and return the old element. Only `atomic_add` has a gradient.
  Value atomic_add(const Value& index, const Value& value) const;
  Value atomic_min(const Value& index, const Value& value) const;
  Value atomic_max(const Value& index, const Value& value) const;
  Value atomic_exchange(const Value& index, const Value& value) const;

 private:
  friend class Builder;
  friend struct detail::kernel::Access;
  using Input::Input;
};

struct KernelOptions {
  /// The number of threads in a workgroup (a CUDA block): 1 to 1024.
  int workgroup_size = 256;
};

/// Records what one thread of a kernel does.
///
/// A buffer declared without a dtype accepts any floating dtype. If a launch passes f64 for such a buffer,
/// everything that would be computed in f32 is computed in f64.
class Builder {
 public:
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() = default;

  // A launch takes inputs, outputs and scalars each in declaration order. Names must be distinct identifiers.
  Input input(std::string name, std::optional<DType> dtype = {});
  Output output(std::string name, std::optional<DType> dtype = {});
  /// A scalar argument of the launch: an i32, an i64, an f32 or an f64.
  Value scalar(std::string name, DType dtype = DType::f32);

  /// Memory that the threads of a workgroup share.
  Output shared(std::string name, int size, std::optional<DType> dtype = {});

  /// A variable of the type of `initial`, visible to the end of its loop or branch. Messages use the name.
  Variable var(const Value& initial);
  Variable var(std::string name, const Value& initial);

  /// The thread's global index, and the number of threads in the launch.
  Value thread();
  Value threads();
  /// The workgroup's index (`blockIdx.x`), and the thread's index within it (`threadIdx.x`).
  Value workgroup();
  Value local();

  /// Runs `body` in the threads where `condition` holds, and `otherwise` in the rest.
  void branch(const Value& condition, const std::function<void()>& body,
              const std::function<void()>& otherwise = {});

  /// Runs `body` for each integer in [begin, end). The bounds are read once, and may differ between threads.
  void loop(const Value& begin, const Value& end, const std::function<void(Value)>& body);
  /// A loop with a step. A negative step counts down, and a step of 0 runs nothing.
  void loop(const Value& begin, const Value& end, const Value& step, const std::function<void(Value)>& body);

  /// Waits for the whole workgroup, whose stores are then visible to all its threads. Every thread must reach
  /// the barrier, and the launch's thread count must be a multiple of the workgroup size.
  void barrier();

 private:
  friend struct detail::kernel::Access;
  explicit Builder(std::uint64_t writer) : writer_(writer) {}

  std::uint64_t writer_;
};

/// Builds a program by calling `write` once, before returning. A mistake in the program throws an `Error`
/// that uses the kernel's own names.
Program kernel(std::string name, const std::function<void(Builder&)>& write,
               const KernelOptions& options = {});

}  // namespace ir
}  // namespace kiln
