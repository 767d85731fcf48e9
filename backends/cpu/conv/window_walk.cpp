#include "cpu/conv/window_walk.hpp"

#include <algorithm>
#include <ranges>

#include "core/arithmetic.hpp"

namespace kiln::detail::cpu {
namespace {

/// Images are processed in groups (slabs), so that all pieces of a slab find them in the cache. A slab has
/// enough pixels that the pieces on the borders fill their register blocks.
constexpr std::int64_t slab_pixels = 2048;

/// The first position at which tap `tap` reads `bound` or more.
std::int64_t first_reaching(const Slide& slide, std::int64_t tap, std::int64_t bound) {
  const std::int64_t distance = std::max<std::int64_t>(bound - slide.source - tap * slide.dilation, 0);
  return std::min(ceil_div(distance, slide.source_step), slide.positions);
}

/// The positions from `begin` to `end`, with only the taps that the first of them has inside the source.
Slide clipped(Slide slide, std::int64_t begin, std::int64_t end, std::int64_t source_size) {
  slide.positions = end - begin;
  slide.target += begin * slide.target_step;
  slide.source += begin * slide.source_step;
  const auto outside = [&](std::int64_t position) { return position < 0 || position >= source_size; };
  for (; slide.taps > 0 && outside(slide.source); --slide.taps) {
    slide.source += slide.dilation;
    slide.first_tap += slide.tap_step;
  }
  while (slide.taps > 0 && outside(slide.source + (slide.taps - 1) * slide.dilation)) --slide.taps;
  if (slide.taps == 0) slide.source = slide.source_step = 0;
  return slide;
}

/// Cuts the slides wherever a tap enters or leaves the source.
std::vector<Slide> without_padding(const std::vector<Slide>& slides, std::int64_t source_size) {
  std::vector<Slide> parts;
  for (const Slide& slide : slides) {
    std::vector<std::int64_t> cuts = {0, slide.positions};
    for (std::int64_t tap = 0; tap < slide.taps; ++tap) {
      for (const std::int64_t edge : {std::int64_t{0}, source_size}) {
        const std::int64_t cut = first_reaching(slide, tap, edge);
        if (cut > 0 && cut < slide.positions) cuts.push_back(cut);
      }
    }
    std::ranges::sort(cuts);
    for (std::size_t i = 1; i < cuts.size(); ++i) {
      if (cuts[i - 1] < cuts[i]) parts.push_back(clipped(slide, cuts[i - 1], cuts[i], source_size));
    }
  }
  return parts;
}

std::int64_t volume(const std::array<Slide, 3>& box) {
  return box[0].positions * box[1].positions * box[2].positions;
}

}  // namespace

Slides forward_slides(const ops::Window& window) {
  Slides slides;
  for (int i = 0; i < window.rank; ++i) {
    const ops::WindowAxis& axis = window.axes[i];
    slides[i] = {{.positions = axis.output,
                  .source = -axis.padding,
                  .source_step = axis.stride,
                  .taps = axis.size,
                  .dilation = axis.dilation}};
  }
  return slides;
}

WindowWalk::WindowWalk(const ops::Window& window, const Slides& slides, const Layout& source,
                       const Layout& target)
    : window_sizes_{1, 1, 1},
      source_strides_{},
      target_strides_{},
      image_strides_{source.strides[0], target.strides[0]},
      source_channel_stride_(source.strides[1]),
      images_(target.shape[0]),
      pixels_(target.shape.numel() / target.shape[1]),
      slab_images_(std::min(images_, ceil_div(slab_pixels, pixels_ / images_))),
      slabs_(ceil_div(images_, slab_images_)) {
  Slides parts;
  parts.fill({Slide{}});
  for (int i = 0; i < window.rank; ++i) {
    const int axis = 3 - window.rank + i;
    parts[axis] = without_padding(slides[i], source.shape[2 + i]);
    window_sizes_[axis] = window.axes[i].size;
    source_strides_[axis] = source.strides[2 + i];
    target_strides_[axis] = target.strides[2 + i];
  }
  for (const Slide& planes : parts[0]) {
    for (const Slide& rows : parts[1]) {
      for (const Slide& columns : parts[2]) {
        for (Piece piece{{planes, rows, columns}, 0}; piece.first_pixel < slab_images_ * volume(piece.box);
             piece.first_pixel += piece_pixels) {
          slab_pieces_.push_back(piece);
        }
      }
    }
  }
}

void WindowWalk::list_pixels(std::int64_t piece, std::vector<Offsets>& pixels) const {
  const auto& [box, first_pixel] = within_slab(piece);
  const std::int64_t first_image = piece / std::ssize(slab_pieces_) * slab_images_;
  const std::int64_t remaining = std::min(slab_images_, images_ - first_image) * volume(box) - first_pixel;
  pixels.resize(std::clamp<std::int64_t>(remaining, 0, piece_pixels));

  const std::int64_t width = box[2].positions;
  const Offsets step{box[2].source_step * source_strides_[2], box[2].target_step * target_strides_[2]};
  const std::int64_t line = first_pixel / width;
  std::int64_t image = first_image + first_pixel / volume(box);
  PerAxis at = {line / box[1].positions % box[0].positions, line % box[1].positions, first_pixel % width};
  for (auto next = pixels.begin(); next != pixels.end();) {
    Offsets pixel{image * image_strides_.source, image * image_strides_.other};
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      pixel.source += (box[axis].source + at[axis] * box[axis].source_step) * source_strides_[axis];
      pixel.other += (box[axis].target + at[axis] * box[axis].target_step) * target_strides_[axis];
    }
    for (const auto end = next + std::min(width - at[2], pixels.end() - next); next != end; ++next) {
      *next = pixel;
      pixel = {pixel.source + step.source, pixel.other + step.other};
    }
    at[2] = 0;
    if (++at[1] < box[1].positions) continue;
    at[1] = 0;
    if (++at[0] < box[0].positions) continue;
    at[0] = 0;
    ++image;
  }
}

void WindowWalk::list_taps(std::int64_t piece, std::vector<Offsets>& taps, std::int64_t tap_stride,
                           std::int64_t channels, std::int64_t channel_stride) const {
  const std::array<Slide, 3>& box = within_slab(piece).box;
  const auto descend = [&](const Offsets& outer, int axis, std::int64_t m) {
    return Offsets{outer.source + m * box[axis].dilation * source_strides_[axis],
                   outer.other * window_sizes_[axis] + box[axis].first_tap + m * box[axis].tap_step};
  };
  taps.resize(box[0].taps * box[1].taps * box[2].taps * channels);
  auto next = taps.begin();
  for (std::int64_t plane = 0; plane < box[0].taps; ++plane) {
    for (std::int64_t row = 0; row < box[1].taps; ++row) {
      for (std::int64_t column = 0; column < box[2].taps; ++column) {
        const Offsets tap = descend(descend(descend({0, 0}, 0, plane), 1, row), 2, column);
        for (std::int64_t channel = 0; channel < channels; ++channel) {
          *next++ = {tap.source + channel * source_channel_stride_,
                     tap.other * tap_stride + channel * channel_stride};
        }
      }
    }
  }
}

void take_runs(std::vector<Offsets>& pixels, std::vector<Offsets>& runs, std::int64_t count,
               std::int64_t channels) {
  runs.clear();
  if (count == 1) return;
  std::int64_t kept = 0;
  for (std::int64_t first = 0; first < std::ssize(pixels);) {
    // Target pixels are distinct and in order, so the ends tell whether they are adjacent. Their sources are
    // not in order across rows.
    const auto follows = [&](std::int64_t i) {
      return pixels[first + i].source == pixels[first].source + i * channels;
    };
    if (first + count <= std::ssize(pixels) &&
        pixels[first + count - 1].other == pixels[first].other + (count - 1) * channels &&
        follows(count - 1) && std::ranges::all_of(std::views::iota(std::int64_t{1}, count - 1), follows)) {
      runs.push_back(pixels[first]);
      first += count;
    } else {
      pixels[kept++] = pixels[first++];
    }
  }
  pixels.resize(kept);
}

}  // namespace kiln::detail::cpu
