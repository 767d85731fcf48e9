#pragma once

#include <cstdint>
#include <optional>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/creation.hpp"

// The signal is cut or padded with zeros to `n` points, or to the sizes `s` along `dims`, where -1 keeps a
// size. Without `dims` those are the last axes, or all. A real or a Hermitian transform halves the last of
// them. Integers and half types become f32.
namespace kiln {

namespace fft {

/// Which direction is divided by the number of points, or `ortho` to divide both by its root.
enum class Norm : std::uint8_t { backward, forward, ortho };

}  // namespace fft

namespace detail::fft {

enum class Kind : std::uint8_t {
  forward,
  inverse,
  real_forward,
  real_inverse,
  hermitian_forward,
  hermitian_inverse
};

AnyTensor transform(Kind kind, const AnyTensor& x, const Sizes& sizes, const Axes& dims,
                    kiln::fft::Norm norm);
AnyTensor shift(const AnyTensor& x, const Axes& dims, int direction);
AnyTensor frequencies(Executor& executor, std::int64_t count, double spacing, bool is_half,
                      std::optional<DType> dtype);

}  // namespace detail::fft

namespace fft {

/// The discrete Fourier transform.
template <class B>
Tensor<B> fft(const Tensor<B>& x, std::optional<std::int64_t> n = {}, std::int64_t dim = -1,
              Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::forward, x, n ? Sizes(*n) : Sizes(),
                            Axes(dim), norm);
}
template <class B>
Tensor<B> fft2(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {-2, -1},
               Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::forward, x, s, dims, norm);
}
template <class B>
Tensor<B> fftn(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {}, Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::forward, x, s, dims, norm);
}

/// Its inverse.
template <class B>
Tensor<B> ifft(const Tensor<B>& x, std::optional<std::int64_t> n = {}, std::int64_t dim = -1,
               Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::inverse, x, n ? Sizes(*n) : Sizes(),
                            Axes(dim), norm);
}
template <class B>
Tensor<B> ifft2(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {-2, -1},
                Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::inverse, x, s, dims, norm);
}
template <class B>
Tensor<B> ifftn(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {}, Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::inverse, x, s, dims, norm);
}

/// The first `n / 2 + 1` frequencies of the transform of a real signal.
template <class B>
Tensor<B> rfft(const Tensor<B>& x, std::optional<std::int64_t> n = {}, std::int64_t dim = -1,
               Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::real_forward, x,
                            n ? Sizes(*n) : Sizes(), Axes(dim), norm);
}
template <class B>
Tensor<B> rfft2(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {-2, -1},
                Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::real_forward, x, s, dims, norm);
}
template <class B>
Tensor<B> rfftn(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {}, Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::real_forward, x, s, dims, norm);
}

/// Its inverse, whose `n` is by default even.
template <class B>
Tensor<B> irfft(const Tensor<B>& x, std::optional<std::int64_t> n = {}, std::int64_t dim = -1,
                Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::real_inverse, x,
                            n ? Sizes(*n) : Sizes(), Axes(dim), norm);
}
template <class B>
Tensor<B> irfft2(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {-2, -1},
                 Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::real_inverse, x, s, dims, norm);
}
template <class B>
Tensor<B> irfftn(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {}, Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::real_inverse, x, s, dims, norm);
}

/// The real transform of a Hermitian signal, from its first half.
template <class B>
Tensor<B> hfft(const Tensor<B>& x, std::optional<std::int64_t> n = {}, std::int64_t dim = -1,
               Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::hermitian_forward, x,
                            n ? Sizes(*n) : Sizes(), Axes(dim), norm);
}
template <class B>
Tensor<B> hfft2(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {-2, -1},
                Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::hermitian_forward, x, s, dims, norm);
}
template <class B>
Tensor<B> hfftn(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {}, Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::hermitian_forward, x, s, dims, norm);
}

/// Its inverse.
template <class B>
Tensor<B> ihfft(const Tensor<B>& x, std::optional<std::int64_t> n = {}, std::int64_t dim = -1,
                Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::hermitian_inverse, x,
                            n ? Sizes(*n) : Sizes(), Axes(dim), norm);
}
template <class B>
Tensor<B> ihfft2(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {-2, -1},
                 Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::hermitian_inverse, x, s, dims, norm);
}
template <class B>
Tensor<B> ihfftn(const Tensor<B>& x, const Sizes& s = {}, const Axes& dims = {}, Norm norm = Norm::backward) {
  return detail::forward<B>(detail::fft::transform, detail::fft::Kind::hermitian_inverse, x, s, dims, norm);
}

/// x rolled so that frequency 0 lies in the middle of each of `dims`, or of all axes, and the inverse.
template <class B>
Tensor<B> fftshift(const Tensor<B>& x, const Axes& dims = {}) {
  return detail::forward<B>(detail::fft::shift, x, dims, 1);
}
template <class B>
Tensor<B> ifftshift(const Tensor<B>& x, const Axes& dims = {}) {
  return detail::forward<B>(detail::fft::shift, x, dims, -1);
}

/// The frequencies of `fft` and of `rfft`, for `n` samples that are `d` apart.
template <class B = Default>
Tensor<B> fftfreq(std::int64_t n, double d = 1, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(
      detail::fft::frequencies(detail::executor_at<B>(options.device), n, d, false, options.dtype));
}
template <class B = Default>
Tensor<B> rfftfreq(std::int64_t n, double d = 1, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(
      detail::fft::frequencies(detail::executor_at<B>(options.device), n, d, true, options.dtype));
}

}  // namespace fft
}  // namespace kiln
