#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// libjpeg's headers need <cstdio> before them, and in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "data/images/decoders.hpp"

namespace kiln::detail::images {
namespace {

class Decoder {
 public:
  Decoder() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = leave;
    errors_.emit_message = [](j_common_ptr common, int level) {
      if (level < 0 && loses_pixels(common->err->msg_code)) leave(common);
    };
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&info); }

  /// An error exits `calls` by `longjmp`, so `calls` must hold nothing that has a destructor.
  void guarded(const auto& calls) {
    if (setjmp(exit_) != 0) refuse_damaged(message_.data());
    calls();
  }

  jpeg_decompress_struct info{};

 private:
  /// After these warnings libjpeg would go on, and make up what is missing.
  static bool loses_pixels(int warning) {
    return warning == JWRN_JPEG_EOF || warning == JWRN_HIT_MARKER || warning == JWRN_HUFF_BAD_CODE ||
           warning == JWRN_MUST_RESYNC;
  }

  [[noreturn]] static void leave(j_common_ptr common) {
    Decoder& decoder = *static_cast<Decoder*>(common->client_data);
    common->err->format_message(common, decoder.message_.data());
    std::longjmp(decoder.exit_, 1);
  }

  jpeg_error_mgr errors_{};
  std::jmp_buf exit_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

int orientation_of(const jpeg_decompress_struct& info) {
  for (jpeg_saved_marker_ptr marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with("Exif")) return exif_orientation(data);
  }
  return 1;
}

/// Converts CMYK to RGB. Adobe's programs store CMYK inverted.
void inks_to_rgb(const std::vector<JSAMPLE>& inks, bool are_inverted, std::uint8_t* target) {
  const auto light = [&](std::size_t i) { return are_inverted ? inks[i] : 255 - inks[i]; };
  for (std::size_t pixel = 0; pixel < inks.size(); pixel += 4) {
    for (std::size_t i = 0; i < 3; ++i)
      *target++ = static_cast<std::uint8_t>((light(pixel + i) * light(pixel + 3) + 127) / 255);
  }
}

}  // namespace

Image decode_jpeg(std::string_view file) {
  Decoder decoder;
  jpeg_decompress_struct& info = decoder.info;
  decoder.guarded([&] {
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(file.begin()), file.size());
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&info, TRUE);
  });
  // An 8 by 8 block takes at least one bit, and with subsampling may cover 16 times as many pixels.
  check_size(info.image_width, info.image_height, file, info.arith_code != 0 ? 0 : 1.0 / 1024);
  Image image(info.image_width, info.image_height);
  image.orientation = orientation_of(info);

  const bool has_inks = info.num_components == 4;
  info.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  std::vector<JSAMPLE> inks(has_inks ? 4 * image.width() : 0);
  decoder.guarded([&] {
    jpeg_start_decompress(&info);
    for (std::int64_t y = 0; y < image.height(); ++y) {
      JSAMPROW row = has_inks ? inks.data() : image.row(y);
      jpeg_read_scanlines(&info, &row, 1);
      if (has_inks) inks_to_rgb(inks, info.saw_Adobe_marker != 0, image.row(y));
    }
    jpeg_finish_decompress(&info);
  });
  return image;
}

}  // namespace kiln::detail::images
