#include <png.h>

#include <array>
#include <cstdio>
#include <vector>

#include "data/images/decoders.hpp"
#include "data/input_file.hpp"

namespace kiln::detail::images {
namespace {

class Decoder {
 public:
  explicit Decoder(std::string_view file)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, leave, [](png_structp, png_const_charp) {})),
        info(png_create_info_struct(png)),
        reader_(file) {
    png_set_read_fn(png, &reader_, [](png_structp source, png_bytep target, std::size_t bytes) {
      if (static_cast<Reader*>(png_get_io_ptr(source))->read(target, bytes) < bytes)
        png_error(source, "the file ends too soon");
    });
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }

  /// An error exits `calls` by `longjmp`, so `calls` must hold nothing that has a destructor.
  void guarded(const auto& calls) {
    if (info == nullptr) throw OutOfMemory("out of host memory: cannot start libpng");
    if (setjmp(png_jmpbuf(png)) != 0) refuse_damaged(message_.data());
    calls();
  }

  png_structp png;
  png_infop info;

 private:
  [[noreturn]] static void leave(png_structp source, png_const_charp message) {
    auto& target = static_cast<Decoder*>(png_get_error_ptr(source))->message_;
    std::snprintf(target.data(), target.size(), "%s", message);
    png_longjmp(source, 1);
  }

  Reader reader_;
  std::array<char, 256> message_{};
};

/// Expands the big-endian 16-bit samples at the start of `row` to 32 bits.
void widen_in_place(std::int32_t* row, std::int64_t count) {
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(row);
  for (std::int64_t i = count - 1; i >= 0; --i) row[i] = bytes[2 * i] << 8 | bytes[2 * i + 1];
}

}  // namespace

Image decode_png(std::string_view file) {
  Decoder decoder(file);
  png_structp png = decoder.png;
  png_infop info = decoder.info;
  decoder.guarded([&] {
    png_read_info(png, info);
    png_set_expand(png);
    png_set_gray_to_rgb(png);
    png_set_strip_alpha(png);
    png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  const std::int64_t width = png_get_image_width(png, info);
  const std::int64_t height = png_get_image_height(png, info);
  check_size(width, height, file, 1.0 / best_compression);
  const bool is_deep = png_get_bit_depth(png, info) == 16;
  Image image(width, height, is_deep ? DType::i32 : DType::u8);

  std::vector<png_bytep> rows(height);
  for (std::int64_t y = 0; y < height; ++y)
    rows[y] = is_deep ? reinterpret_cast<png_bytep>(image.row<std::int32_t>(y)) : image.row(y);
  decoder.guarded([&] {
    png_read_image(png, rows.data());
    png_read_end(png, info);
  });
  for (std::int64_t y = 0; y < height && is_deep; ++y) widen_in_place(image.row<std::int32_t>(y), 3 * width);

  png_uint_32 exif_bytes = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(png, info, &exif_bytes, &exif) != 0)
    image.orientation = exif_orientation({reinterpret_cast<const char*>(exif), exif_bytes});
  return image;
}

}  // namespace kiln::detail::images
