#include "kiln/data/datasets.hpp"

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/data/idx.hpp"

namespace kiln::detail {

HostRows::HostRows(std::string_view op, HostData data)
    : op_(op), data_(std::make_shared<HostData>(std::move(data))) {
  if (spec().shape.rank() == 0) fail("{}: expected a tensor with at least one axis", op);
}

void HostRows::require_size_of(const HostRows& other) const {
  if (size() != other.size())
    fail("{}: expected equally many samples, got {} and {}", op_, other.spec().shape, spec().shape);
}

AnyTensor HostRows::cut(Executor& executor, std::int64_t first, std::optional<std::int64_t> count,
                        std::optional<DType> dtype) const {
  if (first < 0 || first > size() - count.value_or(1))
    fail("{}: index {} is out of range for {} samples", op_, first, size());
  const TensorSpec row{drop_axis(spec().shape, 0), spec().dtype};
  return upload(executor, {count ? concat_shapes(*count, row.shape) : row.shape, dtype.value_or(row.dtype)},
                row.dtype,
                std::span(data_->bytes).subspan(first * row.bytes(), count.value_or(1) * row.bytes()));
}

void check_idx_dataset(const HostRows& images, const HostRows& labels) {
  if (images.spec().dtype != DType::u8 || images.spec().shape.rank() != 3 ||
      is_floating(labels.spec().dtype) || labels.spec().shape.rank() != 1) {
    fail("IdxDataset: expected u8 images [N, H, W] and then integer labels [N], got {} {} and {} {}",
         images.spec().dtype, images.spec().shape, labels.spec().dtype, labels.spec().shape);
  }
  labels.require_size_of(images);
}

}  // namespace kiln::detail
