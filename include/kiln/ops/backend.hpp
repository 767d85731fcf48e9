#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string>

#include "kiln/core/ref.hpp"
#include "kiln/core/shape.hpp"
#include "kiln/core/small_vector.hpp"
#include "kiln/ops/descriptors.hpp"

namespace kiln {
namespace ops {

/// The base of what a backend keeps for one tensor. Its elements never change while it is shared.
class Value : public RefCounted {
 public:
  explicit Value(const TensorSpec& spec) : spec_(spec) {}

  const TensorSpec& spec() const { return spec_; }
  const Shape& shape() const { return spec_.shape; }
  DType dtype() const { return spec_.dtype; }

 private:
  TensorSpec spec_;
};

/// Any backend's handle, with its type erased.
using Handle = Ref<Value>;

/// The results of an op: a vector of handles.
template <class H>
using Results = detail::SmallVector<H, 4>;

}  // namespace ops

/// A place where tensors live and ops run. `B::Device` says which of its devices is meant, and `B::Handle`
/// is a `Ref` to a class derived from `ops::Value`. Every function may be called from several threads.
template <class B>
concept Backend =
    std::convertible_to<typename B::Handle, ops::Handle> && std::copyable<typename B::Device> &&
    std::equality_comparable<typename B::Device> &&
    requires(const typename B::Device& device, const typename B::Handle& handle, const TensorSpec& spec,
             std::span<const std::byte> source, std::span<std::byte> target, const ops::Call& call,
             std::span<typename B::Handle> inputs) {
      // Where a tensor is made when the caller names no device.
      { B::default_device() } -> std::same_as<typename B::Device>;
      // The device's name in messages.
      { B::name(device) } -> std::same_as<std::string>;
      // Copies of row-major elements from and to the host. A download waits for the values.
      { B::upload(device, spec, source) } -> std::same_as<typename B::Handle>;
      { B::download(device, handle, target) } -> std::same_as<void>;
      // Waits for all work given to the device so far.
      { B::sync(device) } -> std::same_as<void>;
      // Runs or queues a checked op. It may move from the inputs, and write over one that is `unique()`.
      { B::run(device, call, inputs) } -> std::same_as<ops::Results<typename B::Handle>>;
    };

}  // namespace kiln
