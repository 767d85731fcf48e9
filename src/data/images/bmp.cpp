#include <cstdlib>
#include <cstring>
#include <memory>

#include "data/images/decoders.hpp"

// stb_image is compiled with internal linkage, so that it cannot clash with an application's own copy.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_NO_SIMD
#define STBI_ONLY_BMP
#include <stb_image.h>

namespace kiln::detail::images {
namespace {

// stb_image reads zeros past the end of the data, so only these callbacks can detect a truncated file.
constexpr stbi_io_callbacks callbacks{[](void* handle, char* target, int bytes) {
                                        Reader& reader = *static_cast<Reader*>(handle);
                                        const std::size_t copied = reader.read(target, bytes);
                                        reader.is_truncated = reader.is_truncated || copied == 0;
                                        return static_cast<int>(copied);
                                      },
                                      [](void* handle, int bytes) {
                                        Reader& reader = *static_cast<Reader*>(handle);
                                        reader.position += bytes;
                                        reader.is_truncated =
                                            reader.is_truncated || reader.position > reader.size();
                                      },
                                      [](void* handle) {
                                        const Reader& reader = *static_cast<Reader*>(handle);
                                        return reader.position >= reader.size() ? 1 : 0;
                                      }};

void check(const Reader& reader, bool is_ok) {
  if (reader.is_truncated) refuse_truncated();
  if (!is_ok) refuse_damaged("its header is wrong, or names a compression that Kiln does not read");
}

}  // namespace

Image decode_bmp(std::string_view file) {
  int width = 0;
  int height = 0;
  Reader header(file);
  check(header, stbi_info_from_callbacks(&callbacks, &header, &width, &height, nullptr) != 0);
  // A negative height says that the top row comes first.
  check_size(width, std::abs(std::int64_t{height}), file, 1);

  Reader reader(file);
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_callbacks(&callbacks, &reader, &width, &height, nullptr, 3), stbi_image_free);
  check(reader, pixels != nullptr);
  Image image(width, height);
  std::memcpy(image.row(0), pixels.get(), image.pixels.bytes.size());
  return image;
}

}  // namespace kiln::detail::images
