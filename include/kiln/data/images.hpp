#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace detail {

/// Returns [H, W, 3], in the file's own dtype unless `dtype` is u8.
HostData read_image(const std::filesystem::path& path, std::optional<DType> dtype);

struct ImageListing {
  ImageListing(const std::filesystem::path& root, std::optional<DType> dtype);
  const std::pair<std::filesystem::path, std::int64_t>& at(std::int64_t index) const;
  /// Reads a sample like `read_image`, on the same scale as the other samples.
  HostData read(std::int64_t index) const;

  std::vector<std::string> classes;
  std::vector<std::pair<std::filesystem::path, std::int64_t>> samples;
  std::vector<std::filesystem::path> skipped;
  /// The dtype that `read` returns.
  DType stored = DType::u8;
};

template <class B>
Tensor<B> image_tensor(const HostData& image, const TensorOptions<B>& options) {
  const TensorSpec spec{image.spec.shape, options.dtype.value_or(image.spec.dtype)};
  return typed<B>(upload(executor_at<B>(options.device), spec, image.spec.dtype, image.bytes))
      .permute({2, 0, 1});
}

}  // namespace detail

/// Loads a JPEG, PNG, WebP, TIFF, GIF, BMP or binary PPM or PGM file of up to 2^28 pixels as RGB [3, H, W],
/// turned upright by its EXIF orientation. Grey is repeated, and alpha is ignored.
///
/// The values are the file's: by default u8 for up to 8 bits, i32 for 16 and f32 for floating point. With the
/// dtype u8, 16 bits are scaled to 8.
template <class B = Default>
Tensor<B> load_image(const std::filesystem::path& path, const TensorOptions<B>& options = {}) {
  return detail::image_tensor(detail::read_image(path, options.dtype), options);
}

/// A folder with a folder of images for each class, at any depth. A sample is the result of `transform` on
/// `load_image`, and the i64 number of the class. Classes and files are numbered in the order of their names.
///
/// All images get one scale. If `dtype` is u8 or the first image has 8 bits, 16-bit images are scaled to 8.
/// Any other mixture is an `Error`.
template <class B = Default>
class ImageFolder {
 public:
  using Transform = std::function<Tensor<B>(Tensor<B>)>;

  explicit ImageFolder(const std::filesystem::path& root, Transform transform = {},
                       std::optional<DType> dtype = {})
      : listing_(std::make_shared<detail::ImageListing>(root, dtype)),
        transform_(std::move(transform)),
        dtype_(dtype) {}

  const std::vector<std::string>& classes() const { return listing_->classes; }
  /// The files that are neither hidden nor samples: those with other extensions or outside any class.
  const std::vector<std::filesystem::path>& skipped() const { return listing_->skipped; }

  std::int64_t size() const { return std::ssize(listing_->samples); }

  std::pair<Tensor<B>, Tensor<B>> get(std::int64_t index) const {
    const std::int64_t label = listing_->at(index).second;
    Tensor<B> image = detail::image_tensor<B>(listing_->read(index), {.dtype = dtype_});
    return {transform_ ? transform_(std::move(image)) : image, tensor<B>(label)};
  }

 private:
  std::shared_ptr<const detail::ImageListing> listing_;
  Transform transform_;
  std::optional<DType> dtype_;
};

}  // namespace kiln
