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

/// One device of one backend, with the backend's type erased. Everything that is compiled once for all
/// backends reaches them through this.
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

  // What lets capture and the memory controls reach through a stack of decorators to the device.

  /// The executor that this one forwards to, if any.
  virtual Executor* below() { return nullptr; }
  /// The handle of `below()` within one of this executor's values, computed if it is still queued, and empty
  /// if that failed. Null if the two use the same handles.
  virtual const ops::Handle* unwrap(const ops::Value& /*value*/) { return nullptr; }
  virtual ops::Handle wrap(ops::Handle inner) { return inner; }
  /// Passes this thread's queued ops on to `below()`.
  virtual void flush() {}
  /// Whether it has such a queue, in which a result that only one op reads takes no memory.
  virtual bool fuses() const { return false; }
  /// Whether the device can compute in f64. Many GPUs cannot, so only an f64 tensor may depend on it.
  virtual bool has_f64() { return below() == nullptr || below()->has_f64(); }
};

/// Starts this thread's queued ops on the device. An error among them is thrown by the next read or `sync`.
inline void flush(Executor& top) {
  for (Executor* level = &top; level != nullptr; level = level->below()) level->flush();
}

/// Moves erased handles into a vector of their real type.
template <class Handle>
ops::Results<Handle> downcast_all(std::span<ops::Handle> handles) {
  ops::Results<Handle> typed;
  for (ops::Handle& handle : handles) typed.push_back(Handle::downcast(std::move(handle)));
  return typed;
}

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

  // The hooks of Kiln's own decorators have a prefix, so that no function of a user's backend is taken for
  // one.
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

/// The one executor for `device` of `B`. Two tensors can meet in an op exactly if they share an executor.
template <class B>
Executor& executor(const typename B::Device& device) {
  // Otherwise each use of a part that `B` lacks would add an error to the one that names it.
  if constexpr (Backend<B>) {
    static Immortal<AppendOnlyMap<typename B::Device, ExecutorFor<B>, 1>> executors;
    return executors->find_or_make(device, 0, [&] { return ExecutorFor<B>(device); });
  } else {
    static_assert(check_backend<B>());
    throw;  // Never runs, since one of the assertions has failed.
  }
}

}  // namespace kiln::detail
