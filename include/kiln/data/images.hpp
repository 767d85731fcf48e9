#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace detail {

/// u8 [H, W, 3].
HostData read_image(const std::filesystem::path& path);

struct ImageListing {
  explicit ImageListing(const std::filesystem::path& root);
  const std::pair<std::filesystem::path, std::int64_t>& at(std::int64_t index) const;

  std::vector<std::string> classes;
  std::vector<std::pair<std::filesystem::path, std::int64_t>> samples;
  std::vector<std::filesystem::path> skipped;
};

}  // namespace detail

/// A JPEG, PNG, BMP, GIF or binary PPM or PGM file as red, green and blue from 0 to 255: [3, H, W], u8 by
/// default. Grey is repeated, and alpha and the EXIF orientation are ignored. It may have up to 2^28 pixels.
template <class B = Default>
Tensor<B> load_image(const std::filesystem::path& path, const TensorOptions<B>& options = {}) {
  const detail::HostData image = detail::read_image(path);
  const TensorSpec spec{image.spec.shape, options.dtype.value_or(DType::u8)};
  return detail::typed<B>(
             detail::upload(detail::executor_at<B>(options.device), spec, DType::u8, image.bytes))
      .permute({2, 0, 1});
}

/// A folder with a folder of images for each class, at any depth. A sample is what `transform` makes of
/// `load_image`, and the i64 number of the class. Classes and files count in the order of their names.
template <class B = Default>
class ImageFolder {
 public:
  using Transform = std::function<Tensor<B>(Tensor<B>)>;

  explicit ImageFolder(const std::filesystem::path& root, Transform transform = {})
      : listing_(std::make_shared<detail::ImageListing>(root)), transform_(std::move(transform)) {}

  const std::vector<std::string>& classes() const { return listing_->classes; }
  /// The files that are not hidden and are no samples: those of other extensions, and those outside any
  /// class.
  const std::vector<std::filesystem::path>& skipped() const { return listing_->skipped; }

  std::int64_t size() const { return std::ssize(listing_->samples); }

  std::pair<Tensor<B>, Tensor<B>> get(std::int64_t index) const {
    const auto& [path, label] = listing_->at(index);
    Tensor<B> image = load_image<B>(path);
    return {transform_ ? transform_(std::move(image)) : image, tensor<B>(label)};
  }

 private:
  std::shared_ptr<const detail::ImageListing> listing_;
  Transform transform_;
};

}  // namespace kiln
