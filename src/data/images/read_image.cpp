#include <algorithm>

#include "core/error_context.hpp"
#include "data/guess_format.hpp"
#include "data/images/decoders.hpp"
#include "data/input_file.hpp"
#include "kiln/data/images.hpp"

namespace kiln::detail {
namespace images {
namespace {

using namespace std::string_view_literals;

[[noreturn, maybe_unused]] void refuse_format(std::string_view format, std::string_view library) {
  fail("this Kiln reads no {} files, as it was built without {}; install that and build Kiln again", format,
       library);
}

Image decode(std::string_view file) {
  const auto has_at = [&](std::size_t offset, std::string_view signature) {
    return file.substr(std::min(offset, file.size())).starts_with(signature);
  };
  if (has_at(0, "\xFF\xD8")) {
#if defined(KILN_WITH_JPEG)
    return decode_jpeg(file);
#else
    refuse_format("JPEG", "libjpeg-turbo");
#endif
  }
  if (has_at(0, "\x89PNG")) {
#if defined(KILN_WITH_PNG)
    return decode_png(file);
#else
    refuse_format("PNG", "libpng");
#endif
  }
  if (has_at(0, "RIFF") && has_at(8, "WEBP")) {
#if defined(KILN_WITH_WEBP)
    return decode_webp(file);
#else
    refuse_format("WebP", "libwebp");
#endif
  }
  if (has_at(0, "II*\0"sv) || has_at(0, "MM\0*"sv) || has_at(0, "II+\0"sv) || has_at(0, "MM\0+"sv)) {
#if defined(KILN_WITH_TIFF)
    return decode_tiff(file);
#else
    refuse_format("TIFF", "libtiff");
#endif
  }
  if (has_at(0, "GIF8")) {
#if defined(KILN_WITH_GIF)
    return decode_gif(file);
#else
    refuse_format("GIF", "giflib");
#endif
  }
  if (has_at(0, "BM")) {
#if defined(KILN_WITH_BMP)
    return decode_bmp(file);
#else
    refuse_format("BMP", "stb_image");
#endif
  }
  if (has_at(0, "P5") || has_at(0, "P6")) return decode_pnm(file);
  refuse_other_format("an image", file);
  if (has_at(4, "ftyp"))
    fail("it looks like HEIC, AVIF or a video, which Kiln does not read; convert it to JPEG or PNG");
  fail("not a JPEG, PNG, WebP, TIFF, GIF, BMP, or binary PPM or PGM file, or it is truncated");
}

HostData to_eight_bits(const HostData& deep) {
  const auto* const values = reinterpret_cast<const std::int32_t*>(deep.bytes.data());
  HostData result{{deep.spec.shape, DType::u8}, host_vector<std::byte>(deep.spec.shape.numel())};
  for (std::size_t i = 0; i < result.bytes.size(); ++i) {
    if (values[i] < 0 || values[i] > 65535)
      fail("its value {} cannot be scaled to u8; load it as i32 or f32", values[i]);
    result.bytes[i] = static_cast<std::byte>((values[i] + 128) / 257);
  }
  return result;
}

}  // namespace

Image::Image(std::int64_t width, std::int64_t height, DType dtype) {
  check_size(width, height);
  pixels.spec = {{height, width, 3}, dtype};
  pixels.bytes = host_vector<std::byte>(pixels.spec.bytes());
}

void refuse_damaged(std::string_view cause) { fail("the image is damaged or truncated: {}", cause); }

void refuse_truncated() { refuse_damaged("the file ends too soon"); }

void check_size(std::int64_t width, std::int64_t height, std::string_view file, double least_bits) {
  constexpr std::int64_t most_pixels = 1 << 28;
  if (width < 1 || height < 1) refuse_damaged(fmt::format("it has {} by {} pixels", width, height));
  if (width > most_pixels / height)
    fail("the image of {} by {} has more than the limit of {} pixels", width, height, most_pixels);
  if (static_cast<double>(width * height) * least_bits > 8 * static_cast<double>(file.size()))
    refuse_damaged(fmt::format("the file is too short for {} by {} pixels", width, height));
}

}  // namespace images

HostData read_image(const std::filesystem::path& path, std::optional<DType> dtype) {
  const std::string file = InputFile("load_image", path).read_rest();
  return in_context(about_file("load_image", path), [&] {
    HostData pixels = images::upright(images::decode(file));
    if (dtype != DType::u8 || pixels.spec.dtype == DType::u8) return pixels;
    if (is_floating(pixels.spec.dtype))
      fail("its values are real numbers, which have no scale for u8; load it as f32");
    return images::to_eight_bits(pixels);
  });
}

}  // namespace kiln::detail
