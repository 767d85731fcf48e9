#pragma once

#include <functional>
#include <optional>
#include <type_traits>

#include "kiln/runtime/blob.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln {

class Device;

/// The options of `from_blob`.
template <class B = Default>
struct BlobOptions {
  /// For each axis, the distance in elements between neighbours. The default is row-major.
  std::optional<Shape> strides = {};
  /// Called once, when no tensor refers to the memory and the device has finished with it: at the latest in
  /// the next `sync`. It may run on any thread that uses Kiln, and must neither throw nor run ops. If
  /// `from_blob` throws, it is not called.
  std::function<void()> release = {};
  /// The default is the dtype that stores what `data` points to, or f32 if there is none.
  std::optional<DType> dtype = {};
  /// Where the memory is. The default is the CPU for `Tensor<>`, else the backend's default device.
  std::optional<typename B::Device> device = {};
};

/// A tensor of the application's own memory, without a copy. Kiln only reads it: an op or an optimizer that
/// would write in place takes new memory instead. The application must leave the memory as it is until
/// `release` is called, or until the tensor and its views are gone and a `sync` has returned.
///
/// Null, an address that is not a multiple of the element's size, and memory that the device cannot read are
/// each an `Error`.
template <class B = Default, class T>
Tensor<B> from_blob(const T* data, const Shape& shape, const BlobOptions<B>& options = {}) {
  DType dtype = DType::f32;
  if constexpr (Element<T>) dtype = dtype_of<T>;
  const auto device = [&]() -> typename B::Device {
    if (options.device) return *options.device;
    if constexpr (std::is_same_v<typename B::Device, Device>)
      return typename B::Device("cpu");
    else
      return B::default_device();
  };
  return detail::typed<B>(detail::from_blob(detail::executor<B>(device()), data,
                                            {shape, options.dtype.value_or(dtype)}, options.strides,
                                            options.release));
}

/// The tensor's memory, without a copy. It starts the ops that are still queued and does not wait for them.
template <class B>
Blob to_blob(const Tensor<B>& tensor) {
  return detail::to_blob(detail::erase(tensor));
}

}  // namespace kiln
