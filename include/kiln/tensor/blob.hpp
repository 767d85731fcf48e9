#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <type_traits>

#include "kiln/runtime/blob.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln {

class Device;

template <class B = Default>
struct BlobOptions {
  /// The strides in elements. The default is row-major.
  std::optional<Shape> strides = {};
  /// If set, the memory is borrowed and not copied. This is called once, when no tensor refers to the memory
  /// and the device has finished with it: at the latest in the next `sync`. It may run on any thread that
  /// uses Kiln, and must neither throw nor run ops. If `from_blob` throws, it is not called.
  std::function<void()> release = {};
  /// The default is the dtype that stores what `data` points to, or f32 for untyped memory. Nothing is
  /// converted, so a dtype that contradicts the pointer's type is an `Error`. Complex numbers have no
  /// default, since they may be meant as pairs of reals.
  std::optional<DType> dtype = {};
  /// Where the memory is. The default is the CPU for `Tensor<>`, else the backend's default device.
  std::optional<typename B::Device> device = {};
};

namespace detail {

template <class T>
constexpr Pointee pointee_of() {
  using Kind = Pointee::Kind;
  if constexpr (std::is_array_v<T>) {
    return pointee_of<std::remove_cv_t<std::remove_all_extents_t<T>>>();
  } else if constexpr (std::is_void_v<T> || std::is_same_v<T, std::byte> || std::is_same_v<T, char>) {
    return {};
  } else if constexpr (AnyElement<T>) {
    return {Kind::element, sizeof(T), dtype_of<T>};
  } else {
    return {std::is_integral_v<T> || std::is_enum_v<T> ? Kind::integers : Kind::opaque, sizeof(T)};
  }
}

}  // namespace detail

/// A tensor of the elements in the application's own memory. Without `release` they are copied on their
/// device before this returns, and the memory is the application's again.
///
/// With `release` the memory is borrowed, and the application must leave it as it is until that is called.
/// Kiln only reads it: an op or an optimizer that would write in place takes new memory instead.
///
/// Null, an address that is not a multiple of the element's size, and memory that the device cannot read are
/// each an `Error`.
template <class B = Default, class T>
Tensor<B> from_blob(const T* data, const Shape& shape, const BlobOptions<B>& options = {}) {
  std::optional<DType> wanted = options.dtype;
  // A `char` may be a byte of anything, or an element.
  if constexpr (Element<T>) wanted = wanted.value_or(dtype_of<T>);
  const DType dtype = detail::blob_dtype(detail::pointee_of<T>(), wanted);
  const auto device = [&]() -> typename B::Device {
    if (options.device) return *options.device;
    if constexpr (std::is_same_v<typename B::Device, Device>)
      return typename B::Device("cpu");
    else
      return B::default_device();
  };
  return detail::typed<B>(detail::from_blob(detail::executor<B>(device()), data, {shape, dtype},
                                            options.strides, options.release));
}

/// The tensor's elements in row-major order, copied on the device only if they have another layout. This
/// starts the ops that are still queued, and does not wait for them.
template <class B>
Blob to_blob(const Tensor<B>& tensor, const ToBlobOptions& options = {}) {
  return detail::to_blob(detail::erase(tensor), options);
}

}  // namespace kiln
