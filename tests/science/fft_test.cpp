#include <cmath>

#include "kiln/fft.hpp"

#include <numbers>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(Fourier, main_device_names());

testing::AssertionResult agree_as_pairs(const T& got, const T& want) {
  return agrees(view_as_real(got), view_as_real(want), 2e-5);
}

/// The transform of the rows, by its definition.
T by_definition(const T& z) {
  const std::int64_t length = z.shape()[-1];
  const T angles =
      outer(arange(length), arange(length)) % length * (-2 * std::numbers::pi / static_cast<double>(length));
  return matmul(z.to(DType::c64), polar(ones_like(angles), angles));
}

TEST_P(Fourier, AnyLengthFollowsTheDefinition) {
  for (const std::int64_t length : {1, 2, 7, 12, 64, 97, 400}) {
    SCOPED_TRACE(length);
    const T x = to_tensor(Rng(1).array({19, length}));
    const T z = complex(x, cos(x * 5));
    EXPECT_TRUE(agree_as_pairs(fft::fft(z), by_definition(z)));
    EXPECT_TRUE(agree_as_pairs(fft::ifft(fft::fft(z)), z));
    EXPECT_TRUE(agree_as_pairs(fft::rfft(x.mT(), {}, 0).mT(), by_definition(x).slice(1, 0, length / 2 + 1)));
    EXPECT_TRUE(agrees(fft::irfft(fft::rfft(x), length), x, 2e-5));
  }
}

TEST_P(Fourier, ALongToneLandsInItsBin) {
  for (const std::int64_t length : {1 << 17, 10007}) {
    const T spectrum = abs(fft::rfft(
        cos(arange(length) * 1234 % length * (2 * std::numbers::pi / static_cast<double>(length)))));
    EXPECT_TRUE(agrees(spectrum, (arange(length / 2 + 1) == 1234) * (static_cast<double>(length) / 2), 1e-5));
  }
}

TEST_P(Fourier, TheShortTimeTransformInverts) {
  const T x = to_tensor(Rng(1).array({2, 330}));
  const T spectrogram = stft(x, 64, {.hop_length = 16, .window = hann_window(64)});
  EXPECT_EQ(spectrogram.shape(), Shape(2, 33, 21));
  EXPECT_TRUE(
      agree_as_pairs(spectrogram[{Slice{}, Slice{}, 2}], fft::rfft(x.slice(1, 0, 64) * hann_window(64))));
  EXPECT_TRUE(
      agrees(istft(spectrogram, 64, {.hop_length = 16, .window = hann_window(64), .length = 330}), x, 2e-5));
  EXPECT_TRUE(holds_about(hann_window(4), {0, 0.5, 1, 0.5}));
}

TEST_P(Fourier, ComplexNumbersHaveTheirArithmeticAndPyTorchsGradient) {
  const T z = complex(tensor({3.f}), tensor({4.f})).require_grad();
  EXPECT_TRUE(holds_about(view_as_real(z * z), {-7, 24}));
  EXPECT_TRUE(holds_about(view_as_real(25 / z), {3, -4}));
  EXPECT_TRUE(holds_about(view_as_real(sqrt(z)), {2, 1}));
  EXPECT_TRUE(holds_about(view_as_real(abs(z).backward()[z]), {0.6, 0.8}));
  const auto root = [](const T& parts) { return view_as_real(sqrt(view_as_complex(parts))); };
  EXPECT_TRUE(holds_about(jacobian(root)(tensor({0.f, 2.f})), {0.25, 0.25, -0.25, 0.25}));
  EXPECT_ERROR("c64", z < z);
}

}  // namespace
}  // namespace kiln::test
