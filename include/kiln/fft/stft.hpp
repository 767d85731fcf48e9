#pragma once

#include <cstdint>
#include <optional>

#include "kiln/array/forward.hpp"
#include "kiln/ops/nn_options.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln {

template <class B = Default>
struct StftOptions {
  /// A quarter of `n_fft` by default.
  std::optional<std::int64_t> hop_length = {};
  /// The window's length, which is centred in the frame. By default it is that of `window`, or `n_fft`.
  std::optional<std::int64_t> win_length = {};
  /// All ones if undefined.
  Tensor<B> window = {};
  /// Whether the signal is padded so that frame `t` is centred on sample `t * hop_length`.
  bool center = true;
  PadMode pad_mode = PadMode::reflect;
  /// Whether the transforms are divided by the root of `n_fft`.
  bool normalized = false;
  /// Whether only the first `n_fft / 2 + 1` frequencies are kept. By default they are for a real signal.
  std::optional<bool> onesided = {};
};

template <class B = Default>
struct IstftOptions {
  std::optional<std::int64_t> hop_length = {};
  std::optional<std::int64_t> win_length = {};
  Tensor<B> window = {};
  bool center = true;
  bool normalized = false;
  /// By default the number of frequencies tells.
  std::optional<bool> onesided = {};
  /// The signal is cut or padded to this length.
  std::optional<std::int64_t> length = {};
  bool return_complex = false;
};

namespace detail::fft {

/// What `stft` and `istft` share.
struct Framing {
  template <class Options>
  Framing(std::int64_t n_fft, const Options& options)
      : size(n_fft),
        hop(options.hop_length.value_or(n_fft / 4)),
        window_length(options.win_length),
        window(erase(options.window)),
        is_centred(options.center),
        is_normalized(options.normalized),
        is_onesided(options.onesided) {}

  std::int64_t size;
  std::int64_t hop;
  std::optional<std::int64_t> window_length;
  AnyTensor window;
  bool is_centred;
  bool is_normalized;
  std::optional<bool> is_onesided;
};

AnyTensor stft(const AnyTensor& x, const Framing& framing, PadMode pad_mode);
AnyTensor istft(const AnyTensor& x, const Framing& framing, std::optional<std::int64_t> length,
                bool is_complex_signal);

enum class Window : std::uint8_t { hann, hamming, blackman, bartlett, kaiser };

AnyTensor window(Executor& executor, const TensorSpec& spec, bool is_periodic, Window kind, double beta = 0);

}  // namespace detail::fft

/// The short-time Fourier transform of x [..., samples], as a complex tensor [..., frequencies, frames].
template <class B>
Tensor<B> stft(const Tensor<B>& x, std::int64_t n_fft, const StftOptions<B>& options = {}) {
  return detail::forward<B>(detail::fft::stft, x, detail::fft::Framing(n_fft, options), options.pad_mode);
}

/// The inverse of `stft`. Windows that leave a sample uncovered are reported like an index out of range.
template <class B>
Tensor<B> istft(const Tensor<B>& x, std::int64_t n_fft, const IstftOptions<B>& options = {}) {
  return detail::forward<B>(detail::fft::istft, x, detail::fft::Framing(n_fft, options), options.length,
                            options.return_complex);
}

/// The usual windows. A `periodic` one lacks the last point of a symmetric one, which suits `stft`.
template <class B = Default>
Tensor<B> hann_window(std::int64_t length, bool periodic = true, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::fft::window(detail::executor_at<B>(options.device),
                                              {length, options.dtype.value_or(DType::f32)}, periodic,
                                              detail::fft::Window::hann));
}
template <class B = Default>
Tensor<B> hamming_window(std::int64_t length, bool periodic = true, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::fft::window(detail::executor_at<B>(options.device),
                                              {length, options.dtype.value_or(DType::f32)}, periodic,
                                              detail::fft::Window::hamming));
}
template <class B = Default>
Tensor<B> blackman_window(std::int64_t length, bool periodic = true, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::fft::window(detail::executor_at<B>(options.device),
                                              {length, options.dtype.value_or(DType::f32)}, periodic,
                                              detail::fft::Window::blackman));
}
template <class B = Default>
Tensor<B> bartlett_window(std::int64_t length, bool periodic = true, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::fft::window(detail::executor_at<B>(options.device),
                                              {length, options.dtype.value_or(DType::f32)}, periodic,
                                              detail::fft::Window::bartlett));
}
template <class B = Default>
Tensor<B> kaiser_window(std::int64_t length, bool periodic = true, double beta = 12,
                        const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::fft::window(detail::executor_at<B>(options.device),
                                              {length, options.dtype.value_or(DType::f32)}, periodic,
                                              detail::fft::Window::kaiser, beta));
}

}  // namespace kiln
