#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "data/images/decoders.hpp"

namespace kiln::detail::images {

Image decode_webp(std::string_view file) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(file.begin()), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> container(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame{};
  if (!container || WebPDemuxGetFrame(container.get(), 1, &frame) == 0)
    refuse_damaged("its chunks are not whole");
  const std::unique_ptr<WebPIterator, decltype(&WebPDemuxReleaseIterator)> release(&frame,
                                                                                   WebPDemuxReleaseIterator);

  // The first frame of an animation may cover only a part of the canvas.
  Image image(WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_WIDTH),
              WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_HEIGHT));
  std::uint8_t* const corner = image.row(frame.y_offset) + 3 * frame.x_offset;
  if (WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, corner, image.row(image.height()) - corner,
                        static_cast<int>(3 * image.width())) == nullptr)
    refuse_damaged("libwebp cannot decode its pixels");

  if (WebPChunkIterator exif{}; WebPDemuxGetChunk(container.get(), "EXIF", 1, &exif) != 0) {
    image.orientation = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return image;
}

}  // namespace kiln::detail::images
