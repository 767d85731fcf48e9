#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "kiln/core/ref.hpp"
#include "kiln/core/shape.hpp"
#include "kiln/core/small_vector.hpp"
#include "kiln/ops/descriptors.hpp"

namespace kiln {
namespace detail {
class AnyTensor;
class TensorWatch;
}  // namespace detail

namespace ops {

/// The base of what a backend keeps for one tensor. Its elements never change while it is shared.
class Value : public RefCounted {
 public:
  explicit Value(const TensorSpec& spec) : spec_(spec) {}

  const TensorSpec& spec() const { return spec_; }
  const Shape& shape() const { return spec_.shape; }
  DType dtype() const { return spec_.dtype; }

 private:
  friend class detail::AnyTensor;
  friend class detail::TensorWatch;

  /// How many of the references belong to a `TensorWatch`.
  mutable std::atomic<std::uint32_t> watches_{0};
  /// How often a variable holding this value was reassigned while it was watched.
  mutable std::atomic<std::uint32_t> reassignments_{0};
  TensorSpec spec_;
};

/// Any backend's handle, with its type erased.
using Handle = Ref<Value>;

/// The results of an op: a vector of handles, with `size`, `[]`, `begin`, `end` and `push_back`.
template <class H>
using Results = detail::SmallVector<H, 4>;

}  // namespace ops

namespace detail {

template <class B>
concept HasDevice = std::copyable<typename B::Device> && std::equality_comparable<typename B::Device>;

template <class B>
concept HasHandle = std::convertible_to<typename B::Handle, ops::Handle>;

template <class B>
concept HasDefaultDevice = requires {
  { B::default_device() } -> std::same_as<typename B::Device>;
};

template <class B>
concept HasName = requires(const typename B::Device& device) {
  { B::name(device) } -> std::same_as<std::string>;
};

template <class B>
concept HasUpload =
    requires(const typename B::Device& device, const TensorSpec& spec, std::span<const std::byte> source) {
      { B::upload(device, spec, source) } -> std::same_as<typename B::Handle>;
    };

template <class B>
concept HasDownload = requires(const typename B::Device& device, const typename B::Handle& handle,
                               std::span<std::byte> target) {
  { B::download(device, handle, target) } -> std::same_as<void>;
};

template <class B>
concept HasSync = requires(const typename B::Device& device) {
  { B::sync(device) } -> std::same_as<void>;
};

template <class B>
concept HasRun =
    requires(const typename B::Device& device, const ops::Call& call, std::span<typename B::Handle> inputs) {
      { B::run(device, call, inputs) } -> std::same_as<ops::Results<typename B::Handle>>;
    };

/// For `static_assert(check_backend<B>())`, which names each part that `B` lacks in a few lines. Asserting on
/// a concept would print its whole derivation.
template <class B>
constexpr bool check_backend() {
  constexpr bool device = HasDevice<B>;
  constexpr bool handle = HasHandle<B>;
  static_assert(device, "a kiln::Backend needs: a type Device that can be copied and compared with ==");
  static_assert(handle, "a kiln::Backend needs: a type Handle that is a Ref to an ops::Value");
  if constexpr (device && handle) {
    constexpr bool default_device = HasDefaultDevice<B>;
    constexpr bool name = HasName<B>;
    constexpr bool upload = HasUpload<B>;
    constexpr bool download = HasDownload<B>;
    constexpr bool sync = HasSync<B>;
    constexpr bool run = HasRun<B>;
    static_assert(default_device, "a kiln::Backend needs: static Device default_device()");
    static_assert(name, "a kiln::Backend needs: static std::string name(device)");
    static_assert(upload, "a kiln::Backend needs: static Handle upload(device, spec, source)");
    static_assert(download, "a kiln::Backend needs: static void download(device, handle, target)");
    static_assert(sync, "a kiln::Backend needs: static void sync(device)");
    static_assert(run, "a kiln::Backend needs: static ops::Results<Handle> run(device, call, inputs)");
  }
  return true;
}

}  // namespace detail

/// A place where tensors live and ops run. `B::Device` says which of its devices is meant, and `B::Handle`
/// is a `Ref` to a class derived from `ops::Value`. Its static functions may be called from several threads:
///
///     // Where a tensor is made when the caller names no device.
///     Device default_device();
///     // The device's name in messages.
///     std::string name(const Device&);
///     // Copies of row-major elements from and to the host. A download waits for the values.
///     Handle upload(const Device&, const TensorSpec&, std::span<const std::byte> source);
///     void download(const Device&, const Handle&, std::span<std::byte> target);
///     // Waits for all work given to the device so far.
///     void sync(const Device&);
///     // Runs or queues a checked op. It may move from the inputs, and write over one that is `unique()`.
///     ops::Results<Handle> run(const Device&, const ops::Call&, std::span<Handle> inputs);
template <class B>
concept Backend =
    detail::HasDevice<B> && detail::HasHandle<B> && detail::HasDefaultDevice<B> && detail::HasName<B> &&
    detail::HasUpload<B> && detail::HasDownload<B> && detail::HasSync<B> && detail::HasRun<B>;

}  // namespace kiln
