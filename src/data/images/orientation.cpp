#include <cstring>
#include <utility>

#include "data/images/decoders.hpp"

namespace kiln::detail::images {

// EXIF data is a TIFF header and a directory of 12-byte entries: a tag, a type, a count and the value.
int exif_orientation(std::string_view exif) {
  constexpr std::size_t orientation_tag = 0x0112;
  constexpr std::size_t long_type = 4;
  if (exif.starts_with(std::string_view("Exif\0\0", 6))) exif.remove_prefix(6);
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return 1;
  const auto number_at = [&](std::size_t offset, std::size_t bytes) {
    std::size_t number = 0;
    for (std::size_t i = 0; i < bytes && offset + bytes <= exif.size(); ++i)
      number = number << 8 | static_cast<unsigned char>(exif[offset + (is_big_endian ? i : bytes - 1 - i)]);
    return number;
  };
  const std::size_t directory = number_at(4, 4);
  for (std::size_t i = 0; i < number_at(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number_at(entry, 2) != orientation_tag) continue;
    const std::size_t value = number_at(entry + 8, number_at(entry + 2, 2) == long_type ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

HostData upright(Image image) {
  const int orientation = image.orientation;
  if (orientation < 2 || orientation > 8) return std::move(image.pixels);
  const bool transposes = orientation >= 5;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;

  const std::int64_t width = image.width();
  const std::int64_t height = image.height();
  Image turned(transposes ? height : width, transposes ? width : height, image.pixels.spec.dtype);
  const std::size_t pixel_bytes = 3 * size_of(image.pixels.spec.dtype);
  const std::byte* source = image.pixels.bytes.data();
  for (std::int64_t y = 0; y < height; ++y) {
    const std::int64_t row = reverses_rows ? height - 1 - y : y;
    for (std::int64_t x = 0; x < width; ++x, source += pixel_bytes) {
      const std::int64_t column = reverses_columns ? width - 1 - x : x;
      const std::int64_t target = transposes ? column * height + row : row * width + column;
      std::memcpy(&turned.pixels.bytes[target * pixel_bytes], source, pixel_bytes);
    }
  }
  return std::move(turned.pixels);
}

}  // namespace kiln::detail::images
