#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "kiln/core/append_only_map.hpp"
#include "kiln/core/immortal.hpp"
#include "kiln/ops/backend.hpp"

namespace kiln::detail {

using Handles = ops::Results<ops::Handle>;

/// One device of one backend, type-erased for the code that is compiled once for all backends.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual std::string name() const = 0;
  virtual ops::Handle upload(const TensorSpec& spec, std::span<const std::byte> source) = 0;
  virtual void download(const ops::Handle& handle, std::span<std::byte> target) = 0;
  virtual void sync() = 0;
  virtual Handles run(const ops::Call& call, std::span<ops::Handle> inputs) = 0;

  // The hooks below let capture and the memory controls reach through a stack of decorators to the device.

  /// The executor that this one forwards to, if any.
  virtual Executor* below() { return nullptr; }
  /// The handle of `below()` inside one of this executor's values. A queued value is computed first, and the
  /// handle is empty if that fails. Null if both executors use the same handles.
  virtual const ops::Handle* unwrap(const ops::Value& /*value*/) { return nullptr; }
  virtual ops::Handle wrap(ops::Handle inner) { return inner; }
  /// Passes this thread's queued ops on to `below()`.
  virtual void flush() {}
  /// Whether this executor queues and fuses ops, so that a result that only one op reads takes no memory.
  virtual bool fuses() const { return false; }
  /// Whether the device can compute in f64. Many GPUs cannot, so only an f64 tensor may depend on it.
  virtual bool has_f64() { return below() == nullptr || below()->has_f64(); }
  /// Whether the device is the host's processor, on which a launch costs next to nothing.
  virtual bool is_synchronous() { return below() != nullptr && below()->is_synchronous(); }
};

/// Starts this thread's queued ops on the device. An error among them is thrown by the next read or `sync`.
inline void flush(Executor& top) {
  for (Executor* level = &top; level != nullptr; level = level->below()) level->flush();
}

template <class Handle>
ops::Results<Handle> downcast_all(std::span<ops::Handle> handles) {
  ops::Results<Handle> typed;
  for (ops::Handle& handle : handles) typed.push_back(Handle::downcast(std::move(handle)));
  return typed;
}

/// The executor under all decorators, which stands for the physical device.
inline Executor& bottom_of(Executor& top) { return top.below() != nullptr ? bottom_of(*top.below()) : top; }

template <class Handle>
Handles erase_all(ops::Results<Handle>&& typed) {
  Handles handles;
  for (Handle& handle : typed) handles.push_back(std::move(handle));
  return handles;
}

template <class B>
class ExecutorFor final : public Executor {
 public:
  using Device = typename B::Device;
  using Handle = typename B::Handle;

  explicit ExecutorFor(const Device& device) : device_(device) {}

  const Device& device() const { return device_; }

  std::string name() const override { return B::name(device_); }
  ops::Handle upload(const TensorSpec& spec, std::span<const std::byte> source) override {
    return B::upload(device_, spec, source);
  }
  void download(const ops::Handle& handle, std::span<std::byte> target) override {
    B::download(device_, Handle::downcast(handle), target);
  }
  void sync() override { B::sync(device_); }
  Handles run(const ops::Call& call, std::span<ops::Handle> inputs) override {
    if constexpr (std::is_same_v<Handle, ops::Handle>) {
      return B::run(device_, call, inputs);
    } else {
      ops::Results<Handle> typed = downcast_all<Handle>(inputs);
      return erase_all(B::run(device_, call, std::span<Handle>(typed)));
    }
  }

  // The `kiln_` prefix keeps a function of a user's backend from being mistaken for a decorator's hook.
  Executor* below() override {
    if constexpr (requires { B::kiln_below(device_); }) return &B::kiln_below(device_);
    return nullptr;
  }
  const ops::Handle* unwrap(const ops::Value& value) override {
    if constexpr (requires { B::kiln_unwrap(value); }) return &B::kiln_unwrap(value);
    return nullptr;
  }
  ops::Handle wrap(ops::Handle inner) override {
    if constexpr (requires { B::kiln_wrap(device_, inner); }) return B::kiln_wrap(device_, std::move(inner));
    return inner;
  }
  void flush() override {
    if constexpr (requires { B::kiln_flush(device_); }) B::kiln_flush(device_);
  }
  bool fuses() const override {
    return requires { B::kiln_flush(device_); };
  }

 private:
  Device device_;
};

/// The unique executor for `device` of `B`. An op's tensors must all share one executor.
template <class B>
Executor& executor(const typename B::Device& device) {
  // Without this guard, each use of a member that `B` lacks would add an error to `check_backend`'s.
  if constexpr (Backend<B>) {
    static Immortal<AppendOnlyMap<typename B::Device, ExecutorFor<B>, 1>> executors;
    return executors->find_or_make(device, 0, [&] { return ExecutorFor<B>(device); });
  } else {
    static_assert(check_backend<B>());
    throw;  // Never runs, since one of the assertions has failed.
  }
}

}  // namespace kiln::detail
