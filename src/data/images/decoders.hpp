#pragma once

#include <cstdint>
#include <string_view>

#include "kiln/core/host_data.hpp"

// Each decoder takes a whole file that starts like its format. Errors do not name the file.
namespace kiln::detail::images {

struct Image {
  /// Allocates the pixels. Throws if the size is empty or beyond the limit.
  Image(std::int64_t width, std::int64_t height, DType dtype = DType::u8);

  std::int64_t width() const { return pixels.spec.shape[1]; }
  std::int64_t height() const { return pixels.spec.shape[0]; }

  template <class Element = std::uint8_t>
  Element* row(std::int64_t y) {
    return reinterpret_cast<Element*>(pixels.bytes.data()) + y * width() * 3;
  }

  /// [H, W, 3]: u8, i32 for wider integers, or f32.
  HostData pixels;
  /// From 1 to 8, as in TIFF and EXIF.
  int orientation = 1;
};

Image decode_jpeg(std::string_view file);
Image decode_png(std::string_view file);
Image decode_webp(std::string_view file);
Image decode_tiff(std::string_view file);
Image decode_gif(std::string_view file);
Image decode_bmp(std::string_view file);
Image decode_pnm(std::string_view file);

[[noreturn]] void refuse_damaged(std::string_view cause);
[[noreturn]] void refuse_truncated();

/// Throws if the size is beyond the limit, or if `file` is too short for `least_bits` bits per pixel.
void check_size(std::int64_t width, std::int64_t height, std::string_view file = {}, double least_bits = 0);

/// The orientation in a block of EXIF data, or 1 if it has none that can be read.
int exif_orientation(std::string_view exif);

/// Returns the pixels, rotated and mirrored as the orientation says.
HostData upright(Image image);

/// Feeds the file to a C library in pieces, and notes whether the library read past the end.
class Reader {
 public:
  explicit Reader(std::string_view file) : file_(file) {}

  std::size_t read(void* target, std::size_t bytes) {
    return position < file_.size() ? advance(file_.copy(static_cast<char*>(target), bytes, position)) : 0;
  }
  std::size_t read_exactly(void* target, std::size_t bytes) {
    const std::size_t copied = read(target, bytes);
    is_truncated = is_truncated || copied < bytes;
    return copied;
  }
  std::size_t size() const { return file_.size(); }

  std::size_t position = 0;
  bool is_truncated = false;

 private:
  std::size_t advance(std::size_t bytes) {
    position += bytes;
    return bytes;
  }

  std::string_view file_;
};

}  // namespace kiln::detail::images
