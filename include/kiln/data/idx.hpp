#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include "kiln/core/host_data.hpp"
#include "kiln/data/datasets.hpp"
#include "kiln/tensor/operators.hpp"

namespace kiln {
namespace detail {
HostData read_idx(const std::filesystem::path& path);
void check_idx_dataset(const HostRows& images, const HostRows& labels);
}  // namespace detail

/// The tensor in an IDX file, the format of MNIST. The file may be plain or gzip, whatever its name. The
/// dtype defaults to the file's. A file that is missing, damaged or of another format is an `Error`.
template <class B = Default>
Tensor<B> load_idx(const std::filesystem::path& path, const TensorOptions<B>& options = {}) {
  const detail::HostData data = detail::read_idx(path);
  const TensorSpec spec{data.spec.shape, options.dtype.value_or(data.spec.dtype)};
  return detail::typed<B>(
      detail::upload(detail::executor_at<B>(options.device), spec, data.spec.dtype, data.bytes));
}

/// Two IDX files like MNIST's. A sample is an f32 image [1, H, W] from 0 to 1, and its i64 label.
template <class B = Default>
class IdxDataset {
 public:
  IdxDataset(const std::filesystem::path& images, const std::filesystem::path& labels)
      : images_("IdxDataset", detail::read_idx(images)), labels_("IdxDataset", detail::read_idx(labels)) {
    detail::check_idx_dataset(images_, labels_);
  }

  std::int64_t size() const { return labels_.size(); }

  std::pair<Tensor<B>, Tensor<B>> get(std::int64_t index) const {
    detail::Executor& executor = detail::executor_at<B>({});
    return {detail::typed<B>(images_.cut(executor, index, 1)) / 255,
            detail::typed<B>(labels_.cut(executor, index, {}, DType::i64))};
  }

 private:
  detail::HostRows images_;
  detail::HostRows labels_;
};

}  // namespace kiln
