#include "kiln/fft/stft.hpp"

#include <array>
#include <numbers>

#include "kiln/array/special.hpp"
#include "kiln/fft/transforms.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail::fft {
namespace {

using kiln::fft::Norm;

/// The window with zeros around it, to the size of a frame.
AnyTensor framed_window(std::string_view op, const Framing& framing, const AnyTensor& x) {
  const AnyTensor& given = framing.window;
  const std::int64_t length =
      framing.window_length.value_or(given.defined() ? given.shape().numel() : framing.size);
  if (framing.hop < 1 || length < 1 || length > framing.size)
    fail("{}: expected a positive hop_length and a win_length from 1 to {}, got {} and {}", op, framing.size,
         framing.hop, length);
  if (given.defined() && given.shape() != Shape{length})
    fail("{}: expected a window of shape [{}], got {}", op, length, given.shape());
  const AnyTensor window = given.defined() ? given : full(x.executor(), {{length}, real_type(x.dtype())}, 1);
  const std::int64_t before = (framing.size - length) / 2;
  return pad(window, std::array{before, framing.size - length - before}, {});
}

/// The sum of the frames [..., count, size], each `hop` later than the one before.
AnyTensor overlap_add(const AnyTensor& frames, std::int64_t hop) {
  const std::int64_t count = frames.shape()[-2];
  const std::int64_t size = frames.shape()[-1];
  const AnyTensor places = unsqueeze(iota(frames.executor(), count) * hop, 1) + iota(frames.executor(), size);
  const AnyTensor flat = flatten(frames, -2, -1);
  return index_add(full_like(flat, 0, with_size(flat.shape(), -1, size + hop * (count - 1))), -1,
                   flatten(places, 0, 1), flat, 1);
}

}  // namespace

AnyTensor stft(const AnyTensor& x, const Framing& framing, PadMode pad_mode) {
  if (x.rank() == 0 || !is_inexact(x.dtype()))
    fail("stft: expected a real or complex signal [..., samples], got {} {}", x.dtype(), x.shape());
  const AnyTensor window = framed_window("stft", framing, x);
  const Shape batch = drop_axis(x.shape(), x.rank() - 1);
  AnyTensor signals = reshape(widen(x), {batch.numel(), 1, x.shape()[-1]});
  if (framing.is_centred) signals = pad(signals, std::array{framing.size / 2, framing.size / 2}, {pad_mode});
  if (signals.shape()[-1] < framing.size)
    fail("stft: a signal of {} samples is shorter than a frame of {}", signals.shape()[-1], framing.size);
  const AnyTensor frames = unfold(squeeze(signals, 1), 1, framing.size, framing.hop) * window;
  const Kind kind =
      framing.is_onesided.value_or(!is_complex(frames.dtype())) ? Kind::real_forward : Kind::forward;
  const AnyTensor spectra =
      transform(kind, frames, {}, -1, framing.is_normalized ? Norm::ortho : Norm::backward);
  return transposed(reshape(spectra, concat_shapes(batch, drop_axis(spectra.shape(), 0))));
}

AnyTensor istft(const AnyTensor& x, const Framing& framing, std::optional<std::int64_t> length,
                bool is_complex_signal) {
  if (x.rank() < 2 || !is_complex(x.dtype()) || x.shape()[-1] == 0)
    fail("istft: expected a complex tensor [..., frequencies, frames], got {} {}", x.dtype(), x.shape());
  const AnyTensor window = framed_window("istft", framing, x);
  const bool is_onesided = framing.is_onesided.value_or(x.shape()[-2] != framing.size);
  if (const std::int64_t expected = is_onesided ? framing.size / 2 + 1 : framing.size;
      x.shape()[-2] != expected)
    fail("istft: expected {} frequencies, got the shape {}", expected, x.shape());
  if (is_onesided && is_complex_signal) fail("istft: a one-sided spectrum is that of a real signal");
  if (length.value_or(0) < 0) fail("istft: expected a length that is not negative, got {}", *length);

  const AnyTensor frames = transform(is_complex_signal ? Kind::inverse : Kind::real_inverse, transposed(x),
                                     framing.size, -1, framing.is_normalized ? Norm::ortho : Norm::backward);
  const AnyTensor all = overlap_add(frames * window, framing.hop);
  const AnyTensor coverage =
      overlap_add(expand(square(abs(window)), {x.shape()[-1], framing.size}), framing.hop);
  const std::int64_t start = framing.is_centred ? framing.size / 2 : 0;
  const std::int64_t wanted = length.value_or(all.shape()[-1] - 2 * start);
  const AnyTensor weights = slice(coverage, 0, start, start + wanted, 1);
  const AnyTensor zero = zero_if_all(
      weights > 1e-11, "istft", "the windows do not cover every sample; shorten the hop, or centre them");
  const AnyTensor signal = slice(all, -1, start, start + wanted, 1) / (weights + zero);
  return pad(signal, std::array<std::int64_t, 2>{0, wanted - signal.shape()[-1]}, {});
}

AnyTensor window(Executor& executor, const TensorSpec& spec, bool is_periodic, Window kind, double beta) {
  check_spec("window", spec);
  if (!is_floating(spec.dtype)) fail("window: expected a floating dtype, got {}", spec.dtype);
  const std::int64_t length = spec.shape[0];
  if (length <= 1) return full(executor, spec, 1);
  const std::int64_t period = is_periodic ? length : length - 1;
  // This runs from -1 to 1, and is exactly symmetric.
  const AnyTensor place = cast(iota(executor, length) * 2 - period, compute_type(spec.dtype)) / period;
  const AnyTensor wave = cos(place * std::numbers::pi);
  const auto shape = [&] {
    switch (kind) {
      case Window::hann: return 0.5 + 0.5 * wave;
      case Window::hamming: return 0.54 + 0.46 * wave;
      case Window::blackman: return 0.34 + wave * (0.5 + 0.16 * wave);
      case Window::bartlett: return 1 - abs(place);
      default: return i0(sqrt(1 - square(place)) * beta) / i0(full_like(place, beta, Shape()));
    }
  };
  return cast(shape(), spec.dtype);
}

}  // namespace kiln::detail::fft
