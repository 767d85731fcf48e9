#include <limits>
#include <memory>
#include <sstream>

#include "core/error_context.hpp"
#include "data/guess_format.hpp"
#include "data/input_file.hpp"
#include "kiln/data/images.hpp"

#if defined(KILN_WITH_STB)
// Static, so that it cannot clash with an application's own copy. The formats that no dataset uses are left
// out.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_ONLY_PNM
#include <stb_image.h>
#endif

namespace kiln::detail {
namespace {

#if defined(KILN_WITH_STB)

/// stb_image neither scales a PPM or PGM file's values nor notices where it ends.
bool has_bytes_up_to_255(std::string_view file, std::size_t bytes) {
  std::istringstream header(std::string(file.substr(2, 1 << 12)));
  int number = 0;
  for (int count = 0; count < 3; ++count) {
    for (std::string comment; (header >> std::ws).peek() == '#';) std::getline(header, comment);
    header >> number;
  }
  return header && number == 255 && static_cast<std::size_t>(header.tellg()) + 3 + bytes <= file.size();
}

/// Whether the file is too short for its pixels, however well its format packs them.
bool is_too_short(std::string_view file, std::uint64_t pixels) {
  if (!file.starts_with("BM") || file.size() < 30) return pixels / 8 / best_compression > file.size();
  const bool has_old_header = file[14] == 12;
  return pixels * static_cast<unsigned char>(file[has_old_header ? 24 : 28]) / 8 > file.size();
}

HostData decode(std::string_view file) {
  constexpr std::int64_t most_pixels = 1 << 28;
  if (file.size() > std::numeric_limits<int>::max()) fail("the file is larger than 2 GiB");
  const auto* const bytes = reinterpret_cast<const stbi_uc*>(file.begin());
  const auto size = static_cast<int>(file.size());
  int width = 0;
  int height = 0;
  int channels = 0;
  if (stbi_info_from_memory(bytes, size, &width, &height, &channels) == 0) {
    refuse_other_format("an image", file);
    fail("not a JPEG, PNG, BMP, GIF, or binary PPM or PGM file, or its header is damaged");
  }
  const std::int64_t count = std::abs(std::int64_t{width} * height);
  if (count > most_pixels)
    fail("the image of {} by {} has more than the limit of {} pixels", width, height, most_pixels);
  if (is_too_short(file, count))
    fail("the file is truncated: it is too short for {} by {} pixels", width, height);
  if (file.starts_with('P') && !has_bytes_up_to_255(file, count * channels))
    fail("the PPM or PGM file is truncated, or its largest value is not 255");
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(bytes, size, &width, &height, nullptr, 3), stbi_image_free);
  if (!pixels)
    fail("the image is damaged or truncated: {}",
         stbi_failure_reason() != nullptr ? stbi_failure_reason() : "");
  const TensorSpec spec{{height, width, 3}, DType::u8};
  const auto* const first = reinterpret_cast<const std::byte*>(pixels.get());
  return {spec, {first, first + spec.bytes()}};
}

#else

HostData decode(std::string_view /*file*/) {
  fail("this Kiln was built without stb_image, and reads no images");
}

#endif

}  // namespace

HostData read_image(const std::filesystem::path& path) {
  const std::string file = InputFile("load_image", path).read_rest();
  return in_context(about_file("load_image", path), [&] { return decode(file); });
}

}  // namespace kiln::detail
