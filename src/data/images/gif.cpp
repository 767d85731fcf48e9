#include <gif_lib.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "data/images/decoders.hpp"

namespace kiln::detail::images {
namespace {

class Decoder {
 public:
  explicit Decoder(std::string_view file) : reader_(file) {
    const auto read = [](GifFileType* source, GifByteType* target, int bytes) {
      return static_cast<int>(static_cast<Reader*>(source->UserData)->read_exactly(target, bytes));
    };
    int error = 0;
    gif_ = DGifOpen(&reader_, read, &error);
    if (gif_ == nullptr) refuse(error);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { DGifCloseFile(gif_, nullptr); }

  /// Skips through the later frames without decoding them, to detect a truncated file.
  Image first_frame() {
    std::optional<Image> image;
    for (GifRecordType record = next_record(); record != TERMINATE_RECORD_TYPE; record = next_record()) {
      int code = 0;
      GifByteType* block = nullptr;
      if (record == EXTENSION_RECORD_TYPE) {
        check(DGifGetExtension(gif_, &code, &block));
        while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
        continue;
      }
      check(DGifGetImageDesc(gif_));
      if (!image) {
        image = read_frame();
        continue;
      }
      check(DGifGetCode(gif_, &code, &block));
      while (block != nullptr) check(DGifGetCodeNext(gif_, &block));
    }
    if (!image) refuse_damaged("it has no frame");
    return std::move(*image);
  }

 private:
  [[noreturn]] void refuse(int error) const {
    if (reader_.is_truncated) refuse_truncated();
    refuse_damaged(GifErrorString(error) != nullptr ? GifErrorString(error) : "giflib cannot read it");
  }

  void check(int status) const {
    if (status != GIF_OK) refuse(gif_->Error);
  }

  GifRecordType next_record() {
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    check(DGifGetRecordType(gif_, &record));
    return record;
  }

  static void paint(std::uint8_t* pixel, const ColorMapObject* palette, int index) {
    const bool is_known = palette != nullptr && index < palette->ColorCount;
    const GifColorType colour = is_known ? palette->Colors[index] : GifColorType{};
    std::ranges::copy(std::initializer_list<std::uint8_t>{colour.Red, colour.Green, colour.Blue}, pixel);
  }

  Image read_frame() {
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* const palette = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    if (palette == nullptr) refuse_damaged("it has no palette");
    check_size(frame.Width, frame.Height);
    Image image(std::max(gif_->SWidth, frame.Left + frame.Width),
                std::max(gif_->SHeight, frame.Top + frame.Height));
    for (std::int64_t i = 0; i < image.width() * image.height(); ++i)
      paint(image.row(0) + 3 * i, gif_->SColorMap, gif_->SBackGroundColor);

    // Each pass has a first row and a step.
    using Passes = std::vector<std::pair<int, int>>;
    std::vector<GifPixelType> line(frame.Width);
    for (const auto& [first, step] :
         frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int y = first; y < frame.Height; y += step) {
        check(DGifGetLine(gif_, line.data(), frame.Width));
        for (int x = 0; x < frame.Width; ++x)
          paint(image.row(frame.Top + y) + 3 * (frame.Left + x), palette, line[x]);
      }
    }
    return image;
  }

  Reader reader_;
  GifFileType* gif_ = nullptr;
};

}  // namespace

Image decode_gif(std::string_view file) { return Decoder(file).first_frame(); }

}  // namespace kiln::detail::images
