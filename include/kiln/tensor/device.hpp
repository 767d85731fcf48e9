#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "kiln/runtime/memory.hpp"
#include "kiln/runtime/profile.hpp"

namespace kiln {

/// The device type of some backend, which it names as `Backend`.
template <class D>
concept BackendDevice = requires { typename D::Backend; };

/// Waits until the device has done all the work that this thread has given it, and throws an error that it
/// found meanwhile.
template <BackendDevice D>
void sync(const D& device) {
  D::Backend::sync(device);
}

/// The device's counters of launches and memory. Ops that are still queued have not counted yet.
template <BackendDevice D>
Stats stats(const D& device) {
  return detail::stats(detail::executor<typename D::Backend>(device));
}

/// Runs `work`, and times each kernel that any thread launches on the device meanwhile. Compiling and tuning
/// count too, so run the work once before.
template <BackendDevice D>
Profile record_profile(const D& device, const std::function<void()>& work) {
  return detail::record_profile(detail::executor<typename D::Backend>(device), work);
}

/// Returns to the device the pooled memory that no tensor uses.
template <BackendDevice D>
void release_unused_memory(const D& device) {
  detail::release_unused_memory(detail::executor<typename D::Backend>(device));
}

/// Limits the memory that Kiln takes from the device; what would exceed it is `OutOfMemory`. `std::nullopt`
/// lifts the limit.
template <BackendDevice D>
void set_memory_limit(const D& device, std::optional<std::size_t> bytes) {
  detail::set_memory_limit(detail::executor<typename D::Backend>(device), bytes);
}

}  // namespace kiln
