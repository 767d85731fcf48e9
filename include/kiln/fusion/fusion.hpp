#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "kiln/fusion/registry.hpp"

namespace kiln {
namespace detail::fusion {

/// The queues of one device, one for each thread.
class Stream;

Stream& open_stream(Executor& self, Executor& below, kiln::fusion::Registry& registry);
ops::Handle upload(Stream& stream, const TensorSpec& spec, std::span<const std::byte> source);
void download(Stream& stream, const ops::Handle& handle, std::span<std::byte> target);
Handles enqueue(Stream& stream, const ops::Call& call, std::span<ops::Handle> inputs);
void flush(Stream& stream);
void sync(Stream& stream);
const ops::Handle& unwrap(const ops::Value& value);
ops::Handle wrap(ops::Handle inner);

}  // namespace detail::fusion

/// Queues the ops of a backend and runs them in groups, as `fusion::registry<B>()` plans them. Arguments are
/// still checked at the call. A result that nothing refers to by then is never stored, or never computed.
template <class B>
class Fusion {
  static_assert(detail::check_backend<B>());
  static_assert(!Differentiable<B>, "Fusion goes under Autodiff: Autodiff<Fusion<B>>");

 public:
  /// A device of `B`, as a type of its own so that `sync` finds the queue.
  struct Device : B::Device {
    using Backend = Fusion;

    Device(const typename B::Device& device = B::default_device()) : B::Device(device) {}
  };
  using Handle = ops::Handle;

  static Device default_device() { return B::default_device(); }
  static std::string name(const Device& device) { return B::name(device); }
  static Handle upload(const Device& device, const TensorSpec& spec, std::span<const std::byte> source) {
    return detail::fusion::upload(stream(device), spec, source);
  }
  static void download(const Device& device, const Handle& handle, std::span<std::byte> target) {
    detail::fusion::download(stream(device), handle, target);
  }
  static ops::Results<Handle> run(const Device& device, const ops::Call& call, std::span<Handle> inputs) {
    return detail::fusion::enqueue(stream(device), call, inputs);
  }
  static void sync(const Device& device) { detail::fusion::sync(stream(device)); }

 private:
  friend class detail::ExecutorFor<Fusion>;

  static detail::Executor& kiln_below(const Device& device) { return detail::executor<B>(device); }
  static const ops::Handle& kiln_unwrap(const ops::Value& value) { return detail::fusion::unwrap(value); }
  static Handle kiln_wrap(const Device& /*device*/, ops::Handle inner) {
    return detail::fusion::wrap(std::move(inner));
  }
  static void kiln_flush(const Device& device) { detail::fusion::flush(stream(device)); }

  static detail::fusion::Stream& stream(const Device& device) {
    static detail::Immortal<detail::AppendOnlyMap<Device, detail::fusion::Stream*, 1>> streams;
    return *streams->find_or_make(device, 0, [&] {
      return &detail::fusion::open_stream(detail::executor<Fusion>(device), kiln_below(device),
                                          fusion::registry<B>());
    });
  }
};

}  // namespace kiln
