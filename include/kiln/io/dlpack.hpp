#pragma once

#include <string>
#include <type_traits>

#include "kiln/tensor/tensor.hpp"

// DLPack's own dlpack.h defines these. Kiln needs no copy of it.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// Tensors on the CPU and on CUDA, shared with another library without a copy. Neither side may write to them.
namespace kiln {
namespace detail {

/// A non-owning pointer to another library's tensor, in either DLPack struct.
class Dlpack {
 public:
  Dlpack(DLManagedTensor* managed);
  Dlpack(DLManagedTensorVersioned* managed);

  /// Returns "cpu" or "cuda:N".
  std::string device_name() const;
  int device_index() const;
  AnyTensor adopt(Executor& executor) const;

 private:
  void* managed_;
  bool is_versioned_;
};

DLManagedTensor* to_dlpack(const AnyTensor& tensor);
DLManagedTensorVersioned* to_dlpack_versioned(const AnyTensor& tensor);

}  // namespace detail

namespace io {

/// Waits until the tensor is computed, so any stream may read it. The consumer must call the `deleter`.
template <class B>
DLManagedTensor* to_dlpack(const Tensor<B>& tensor) {
  return detail::to_dlpack(detail::erase(tensor));
}

/// Like `to_dlpack`, but returns the DLPack 1 struct, which marks the tensor as read-only.
template <class B>
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor<B>& tensor) {
  return detail::to_dlpack_versioned(detail::erase(tensor));
}

/// Takes ownership of a `DLManagedTensor*` or a `DLManagedTensorVersioned*` as `from_blob` does, on its own
/// device. Its elements must be ready. After an `Error` the caller must still call its `deleter`.
template <class B = Default>
Tensor<B> from_dlpack(const detail::Dlpack& managed) {
  using Device = typename B::Device;
  if constexpr (std::is_constructible_v<Device, std::string>) {
    return detail::typed<B>(managed.adopt(detail::executor<B>(Device(managed.device_name()))));
  } else {
    Device device = B::default_device();
    if constexpr (requires { device.index = 0; }) device.index = managed.device_index();
    return detail::typed<B>(managed.adopt(detail::executor<B>(device)));
  }
}

}  // namespace io
}  // namespace kiln
