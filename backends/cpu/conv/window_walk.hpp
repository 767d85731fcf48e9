#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/kernels/kernels.hpp"
#include "kiln/core/layout.hpp"
#include "kiln/ops/descriptors.hpp"

namespace kiln::detail::cpu {

/// Along one axis, target positions and the taps that each reads from the source. Position `j` is the
/// target's `target + j * target_step`. Its tap `m` is the window's `first_tap + m * tap_step`, and reads the
/// source's `source + j * source_step + m * dilation`.
struct Slide {
  std::int64_t positions = 1;
  std::int64_t target = 0;
  std::int64_t target_step = 1;
  std::int64_t source = 0;
  std::int64_t source_step = 1;
  std::int64_t taps = 1;
  std::int64_t first_tap = 0;
  std::int64_t tap_step = 1;
  std::int64_t dilation = 1;
};

/// For each axis, slides that together hold every target position once.
using Slides = std::array<std::vector<Slide>, 3>;

/// The source is the window's input and the target its output.
Slides forward_slides(const ops::Window& window);

/// Cuts a batch of target images into pieces in which all pixels have the same taps inside the source. So
/// padding is never read: it costs no work, and an infinite weight cannot turn its zeros into NaN.
class WindowWalk {
 public:
  static constexpr std::int64_t piece_pixels = 192;

  /// The layouts are those of images, [N, C, spatial...].
  WindowWalk(const ops::Window& window, const Slides& slides, const Layout& source, const Layout& target);

  /// Neighbouring pieces lie in the same few images. Some may be empty.
  std::int64_t pieces() const { return slabs_ * std::ssize(slab_pieces_); }
  std::int64_t mean_piece_pixels() const { return pixels_ / pieces() + 1; }

  /// Where each pixel's first tap lies in the source, and the pixel in the target.
  void list_pixels(std::int64_t piece, std::vector<Offsets>& pixels) const;

  /// For each tap and then each of `channels` channels: how far it lies from the first in the source, and
  /// `tap * tap_stride + channel * channel_stride`, where `tap` is the row-major position in the window.
  void list_taps(std::int64_t piece, std::vector<Offsets>& taps, std::int64_t tap_stride,
                 std::int64_t channels = 1, std::int64_t channel_stride = 0) const;

 private:
  using PerAxis = std::array<std::int64_t, 3>;

  /// A range of a box's pixels, which are numbered across a slab (a small group of images).
  struct Piece {
    std::array<Slide, 3> box;
    std::int64_t first_pixel;
  };

  const Piece& within_slab(std::int64_t piece) const {
    return slab_pieces_[piece % std::ssize(slab_pieces_)];
  }

  /// A window with fewer than three axes uses the last entries, to keep the innermost loops long.
  PerAxis window_sizes_;
  PerAxis source_strides_;
  PerAxis target_strides_;
  Offsets image_strides_;
  std::int64_t source_channel_stride_;
  std::int64_t images_;
  std::int64_t pixels_;
  std::int64_t slab_images_;
  std::int64_t slabs_;
  std::vector<Piece> slab_pieces_;
};

/// How many neighbouring pixels of so few channels a depthwise loop takes as one, to fill its vectors.
inline std::int64_t joined_pixels(std::int64_t channels, std::int64_t lanes) {
  return channels < lanes ? 2 * lanes / channels : 1;
}

/// Moves each run of `count` pixels that are adjacent in both images from `pixels` to `runs`, as its first
/// pixel.
void take_runs(std::vector<Offsets>& pixels, std::vector<Offsets>& runs, std::int64_t count,
               std::int64_t channels);

}  // namespace kiln::detail::cpu
