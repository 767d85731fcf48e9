#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <limits>
#include <memory>
#include <type_traits>
#include <vector>

#include "core/fail.hpp"
#include "data/images/decoders.hpp"

namespace kiln::detail::images {
namespace {

class Decoder {
 public:
  explicit Decoder(std::string_view file) : reader_(file) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                   TIFFOpenOptionsFree);
    if (!options) throw OutOfMemory("out of host memory: cannot start libtiff");
    // A handler that returns 1 keeps libtiff from printing.
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note_error, &message_);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff_.reset(TIFFClientOpenExt(
        "TIFF", "rm", &reader_, read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; }, seek,
        [](thandle_t) { return 0; },
        [](thandle_t reader) -> toff_t { return static_cast<Reader*>(reader)->size(); }, nullptr, nullptr,
        options.get()));
    check(tiff_ != nullptr);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() = default;

  Image first_page() {
    const auto photometric = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool is_plain = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_MINISWHITE ||
                          photometric == PHOTOMETRIC_RGB;
    Image image =
        is_plain && field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) >= 8 ? read_plain() : read_converted();
    image.orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION);
    return image;
  }

 private:
  using Message = std::array<char, 1024>;

  [[gnu::format(printf, 4, 0)]] static int note_error(TIFF* /*tiff*/, void* message, const char* /*module*/,
                                                      const char* format, va_list arguments) {
    Message& text = *static_cast<Message*>(message);
    std::vsnprintf(text.data(), text.size(), format, arguments);
    return 1;
  }

  static tmsize_t read(thandle_t reader, void* target, tmsize_t bytes) {
    return static_cast<tmsize_t>(static_cast<Reader*>(reader)->read_exactly(target, bytes));
  }

  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    Reader& reader = *static_cast<Reader*>(handle);
    return reader.position = offset + (whence == SEEK_CUR   ? reader.position
                                       : whence == SEEK_END ? reader.size()
                                                            : 0);
  }

  /// Truncation is an error even if `is_ok`: libtiff ignores a tag past the end, which the pixels may need.
  void check(bool is_ok) const {
    if (reader_.is_truncated) refuse_truncated();
    if (!is_ok) refuse_damaged(message_.data());
  }

  template <class Number>
  Number field(std::uint32_t tag) const {
    Number value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }
  std::uint32_t width() const { return field<std::uint32_t>(TIFFTAG_IMAGEWIDTH); }
  std::uint32_t height() const { return field<std::uint32_t>(TIFFTAG_IMAGELENGTH); }

  /// Reads palette, CMYK, YCbCr and low-bit-depth images through libtiff's conversion to 8-bit RGB.
  Image read_converted() {
    if (TIFFRGBAImageOK(tiff_.get(), message_.data()) == 0)
      fail("Kiln does not read such a TIFF file: {}", message_.data());
    Image image(width(), height());
    std::vector<std::uint32_t> packed = host_vector<std::uint32_t>(image.width() * image.height());
    // Given the file's own orientation, libtiff leaves the rows as they are stored.
    check(TIFFReadRGBAImageOriented(tiff_.get(), width(), height(), packed.data(),
                                    field<std::uint16_t>(TIFFTAG_ORIENTATION), /*stop=*/1) != 0);
    std::uint8_t* target = image.row(0);
    for (const std::uint32_t pixel : packed) {
      for (const std::uint32_t value : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)})
        *target++ = static_cast<std::uint8_t>(value);
    }
    return image;
  }

  /// Reads grey and RGB directly, since libtiff's conversion would cut them to 8 bits and premultiply alpha.
  Image read_plain() {
    const auto bits = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const auto format = field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
    const bool is_unsigned = format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID;
    if (is_unsigned && bits == 8) return read_samples<std::uint8_t, std::uint8_t>(DType::u8);
    if (is_unsigned && bits == 16) return read_samples<std::uint16_t, std::int32_t>(DType::i32);
    if (format == SAMPLEFORMAT_INT && bits == 16) return read_samples<std::int16_t, std::int32_t>(DType::i32);
    if (format == SAMPLEFORMAT_INT && bits == 32) return read_samples<std::int32_t, std::int32_t>(DType::i32);
    if (format == SAMPLEFORMAT_IEEEFP && bits == 32) return read_samples<float, float>(DType::f32);
    fail("expected samples of u8, u16, i16, i32 or f32 in the TIFF file, got {} bits of format {}", bits,
         format);
  }

  /// A strip is read like a tile that is as wide as the image.
  template <class Stored, class Element>
  Image read_samples(DType dtype) {
    TIFF* const tiff = tiff_.get();
    const auto photometric = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const std::uint16_t colours = photometric == PHOTOMETRIC_RGB ? 3 : 1;
    const auto samples = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    if (samples < colours || samples > colours + 1)
      fail("expected grey or RGB with or without alpha in the TIFF file, got {} samples for each pixel",
           samples);
    const bool is_planar = field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const bool is_tiled = TIFFIsTiled(tiff) != 0;
    const std::uint32_t tile_width = is_tiled ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width();
    const std::uint32_t tile_height = is_tiled
                                          ? field<std::uint32_t>(TIFFTAG_TILELENGTH)
                                          : std::min(field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), height());
    Image image(width(), height(), dtype);
    check_size(tile_width, tile_height);
    const std::size_t step = is_planar ? 1 : samples;
    std::vector<Stored> tile = host_vector<Stored>(step * tile_width * tile_height);
    const auto tile_bytes = static_cast<tmsize_t>(tile.size() * sizeof(Stored));

    const auto read_tile = [&](std::uint32_t left, std::uint32_t top, std::uint16_t plane) {
      check((is_tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), tile.data(),
                                            tile_bytes)
                      : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), tile.data(),
                                             tile_bytes)) > 0);
    };
    const auto copy_channel = [&](std::int64_t left, std::int64_t top, std::size_t sample, int channel) {
      for (std::int64_t y = 0; y < std::min<std::int64_t>(tile_height, image.height() - top); ++y) {
        Element* const row = image.row<Element>(top + y) + 3 * left + channel;
        for (std::int64_t x = 0; x < std::min<std::int64_t>(tile_width, image.width() - left); ++x) {
          const Stored value = tile[(y * tile_width + x) * step + sample];
          const bool is_inverted = std::is_unsigned_v<Stored> && photometric == PHOTOMETRIC_MINISWHITE;
          row[3 * x] = static_cast<Element>(is_inverted ? std::numeric_limits<Stored>::max() - value : value);
        }
      }
    };
    for (std::uint32_t top = 0; top < image.height(); top += tile_height) {
      for (std::uint32_t left = 0; left < image.width(); left += tile_width) {
        for (std::uint16_t channel = 0; channel < 3; ++channel) {
          if (channel == 0 || (is_planar && colours == 3)) read_tile(left, top, channel);
          copy_channel(left, top, is_planar || colours == 1 ? 0 : channel, channel);
        }
      }
    }
    return image;
  }

  Reader reader_;
  Message message_{};
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

}  // namespace

Image decode_tiff(std::string_view file) { return Decoder(file).first_page(); }

}  // namespace kiln::detail::images
