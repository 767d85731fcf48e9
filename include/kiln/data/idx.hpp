#pragma once

#include <filesystem>

#include "kiln/core/host_data.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace detail {
HostData read_idx(const std::filesystem::path& path);
}

/// The tensor in an IDX file, the format of MNIST. The file may be plain or gzip, whatever its name. The
/// dtype defaults to the file's. A file that is missing, damaged or of another format is an `Error`.
template <class B = Default>
Tensor<B> load_idx(const std::filesystem::path& path, const TensorOptions<B>& options = {}) {
  const detail::HostData data = detail::read_idx(path);
  const TensorSpec spec{data.spec.shape, options.dtype.value_or(data.spec.dtype)};
  return detail::typed<B>(
      detail::upload(detail::executor_at<B>(options.device), spec, data.spec.dtype, data.bytes));
}

}  // namespace kiln
