#pragma once

#include <cstdint>
#include <filesystem>
#include <kiln/data.hpp>
#include <kiln/kiln.hpp>
#include <string>

/// Labelled images on the default device.
struct Examples {
  /// f32 [N, 1, 28, 28], scaled so that Fashion-MNIST's training set has mean 0 and variance 1.
  kiln::Tensor<> images;
  /// i64 [N], from 0 to 9.
  kiln::Tensor<> labels;

  std::int64_t size() const { return labels.size(0); }
};

/// The file `name` in `folder`, with or without .gz.
inline std::filesystem::path find_file(const std::filesystem::path& folder, const std::string& name) {
  for (const std::string& candidate : {name, name + ".gz"}) {
    if (exists(folder / candidate)) return folder / candidate;
  }
  throw kiln::Error("found neither " + name + " nor " + name + ".gz in '" + folder.string() + "'");
}

[[noreturn]] inline void refuse_file(const std::filesystem::path& file, const std::string& expected,
                                     const std::string& got) {
  throw kiln::Error(file.string() + ": expected " + expected + ", got " + got);
}

inline std::string dtype_and_shape(const kiln::Tensor<>& x) {
  return to_string(x.dtype()) + " " + to_string(x.shape());
}

inline kiln::Tensor<> load_images(const std::filesystem::path& file) {
  const kiln::Tensor<> pixels = kiln::load_idx(file);
  if (pixels.dtype() != kiln::DType::u8 || pixels.rank() != 3 || pixels.size(1) != 28 ||
      pixels.size(2) != 28) {
    refuse_file(file, "images, u8 [N, 28, 28]", dtype_and_shape(pixels));
  }
  if (pixels.size(0) == 0) refuse_file(file, "at least one image", "none");
  constexpr double pixel_mean = 72.94;
  constexpr double pixel_deviation = 90.02;
  return (pixels.unsqueeze(1).to(kiln::DType::f32) - pixel_mean) / pixel_deviation;
}

inline kiln::Tensor<> load_labels(const std::filesystem::path& file, std::int64_t count) {
  const kiln::Tensor<> labels = kiln::load_idx(file);
  if (labels.dtype() != kiln::DType::u8 || labels.shape() != kiln::Shape{count}) {
    refuse_file(file, "a label for each image, u8 [" + std::to_string(count) + "]", dtype_and_shape(labels));
  }
  const int largest = amax(labels).item<int>();
  if (largest > 9) refuse_file(file, "labels from 0 to 9", std::to_string(largest));
  return labels.to(kiln::DType::i64);
}

/// Loads the `part` "train" or "t10k" from a folder with the files of Fashion-MNIST or MNIST.
inline Examples load_dataset(const std::filesystem::path& folder, const std::string& part) {
  const kiln::Tensor<> images = load_images(find_file(folder, part + "-images-idx3-ubyte"));
  return {images, load_labels(find_file(folder, part + "-labels-idx1-ubyte"), images.size(0))};
}
