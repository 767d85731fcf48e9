#pragma once

#include <filesystem>

#include "kiln/io/safetensors.hpp"

// NumPy has no bf16, so saving a bf16 tensor is an `Error`. A quantized tensor is saved dequantized.
namespace kiln {
namespace detail {

void save_npy(const std::filesystem::path& path, const AnyTensor& tensor);
AnyTensor load_npy(const std::filesystem::path& path, Executor& executor);
void save_npz(const std::filesystem::path& path, const NamedTensors& tensors, bool compressed);
NamedTensors load_npz(const std::filesystem::path& path, const io::Rename& rename, Executor& executor);

}  // namespace detail

namespace io {

template <class B>
void save_npy(const std::filesystem::path& path, const Tensor<B>& tensor) {
  detail::save_npy(path, detail::erase(tensor));
}

/// Reads any version, axis order and byte order. The dtype defaults to the file's, except that u16 becomes
/// i32, and u32 and u64 become i64.
template <class B = Default>
Tensor<B> load_npy(const std::filesystem::path& path, const TensorOptions<B>& options = {}) {
  const Tensor<B> tensor = detail::typed<B>(detail::load_npy(path, detail::executor_at<B>(options.device)));
  return options.dtype ? tensor.to(*options.dtype) : tensor;
}

struct NpzOptions {
  /// Whether to deflate the arrays, as `numpy.savez_compressed` does.
  bool compressed = false;
};

template <class B = Default>
void save_npz(const std::filesystem::path& path, const StateDict<B>& tensors,
              const NpzOptions& options = {}) {
  detail::save_npz(path, detail::erase_all(tensors), options.compressed);
}

template <class B = Default>
StateDict<B> load_npz(const std::filesystem::path& path, const LoadOptions<B>& options = {}) {
  return detail::typed_all<B>(detail::load_npz(path, options.rename, detail::executor_at<B>(options.device)));
}

}  // namespace io
}  // namespace kiln
