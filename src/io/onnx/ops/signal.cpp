#include <cmath>
#include <numbers>

#include "io/onnx/ops/common.hpp"
#include "kiln/fft/transforms.hpp"
#include "kiln/ops/complex.hpp"

namespace kiln::detail::onnx {
namespace {

/// A signal's last axis has its real part, or both parts.
AnyTensor signal_of(const AnyTensor& parts) {
  return parts.shape()[-1] == 2 ? view_as_complex(widen(parts))
                                : widen(reshape(parts, drop_axis(parts.shape(), parts.rank() - 1)));
}

AnyTensor transformed(const Call& call, fft::Kind kind, const AnyTensor& signal, const Sizes& size,
                      int axis) {
  const AnyTensor y = fft::transform(kind, signal, size, axis, kiln::fft::Norm::backward);
  return cast(is_complex(y.dtype()) ? view_as_real(y) : unsqueeze(y, -1), call.dtype(0));
}

Results fourier_transform(Call& call) {
  using enum fft::Kind;
  const int axis = wrap_existing_axis(
      "axis", call.has(2) ? call.integer(2) : call.integer("axis", call.opset() < 20 ? 1 : -2),
      call.shape(0));
  const fft::Kind kind = call.flag("onesided") ? (call.flag("inverse") ? real_inverse : real_forward)
                                               : (call.flag("inverse") ? inverse : forward);
  return transformed(call, kind, signal_of(call[0]), call.has(1) ? Sizes(call.integer(1)) : Sizes(), axis);
}

Results short_time_transform(Call& call) {
  // PyTorch leaves out the axis of parts.
  const AnyTensor parts = call.shape(0).rank() == 2 ? unsqueeze(call[0], -1) : call[0];
  const std::int64_t length = call.has(3)   ? call.integer(3)
                              : call.has(2) ? call.shape(2)[0]
                                            : parts.shape()[1];
  AnyTensor frames = unfold(parts, 1, length, call.integer(1));
  if (call.has(2)) frames = frames * call[2];
  const fft::Kind kind = call.flag("onesided", true) ? fft::Kind::real_forward : fft::Kind::forward;
  return transformed(call, kind, signal_of(transpose(frames, 2, 3)), {}, 2);
}

/// `a - b cos(t) + c cos(2 t)` over one turn.
AnyTensor cosine_window(const Call& call, double a, double b, double c) {
  const std::int64_t size = call.integer(0);
  call.make_room(size);
  const DType dtype = call.dtype("output_datatype", DType::f32);
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  const AnyTensor angles =
      arange(call.executor(), 0, size, 1, promote_types(dtype, DType::f32)) * (2 * std::numbers::pi / period);
  return cast(a - map(Fn::cos, angles) * b + map(Fn::cos, angles * 2) * c, dtype);
}

Results hamming_window(Call& call) {
  const bool is_early = call.opset() < 29;
  return cosine_window(call, call.real("alpha", is_early ? 25.0 / 46 : 0.54),
                       call.real("beta", is_early ? 21.0 / 46 : 0.46), 0);
}

Results mel_weights(Call& call) {
  const std::int64_t bands = call.integer(0);
  const std::int64_t length = call.integer(1);
  call.make_room({length / 2 + 1, bands});
  const auto mel = [&](int input) { return 2595 * std::log10(1 + call.value(input).scalar().real() / 700); };
  const AnyTensor mels =
      arange(host(), 0, bands + 2, 1, DType::f64) * ((mel(4) - mel(3)) / static_cast<double>(bands + 2)) +
      mel(3);
  const AnyTensor edges = map(Fn::floor, (pow(10.0, mels / 2595) - 1) * 700 * (length + 1) / call.integer(2));
  const AnyTensor bins = unsqueeze(arange(host(), 0, length / 2 + 1, 1, DType::f64), 1);
  const AnyTensor peaks = narrow(edges, 0, 1, bands);
  const auto slope = [&](std::int64_t foot) {
    return (bins - narrow(edges, 0, foot, bands)) / (peaks - narrow(edges, 0, foot, bands));
  };
  const AnyTensor sides = where(map(Fn::lt, bins, peaks), slope(0), slope(2));
  const AnyTensor weights = where(equal(bins, peaks), 1, where(isfinite(sides), map(Fn::relu, sides), 0));
  return Value::fixed(cast(weights, call.dtype("output_datatype", DType::f32)));
}

constexpr Operator table[] = {
    {"DFT", fourier_transform},
    {"STFT", short_time_transform, pure, at(2)},
    {"HannWindow", [](Call& call) -> Results { return cosine_window(call, 0.5, 0.5, 0); }},
    {"HammingWindow", hamming_window},
    {"BlackmanWindow", [](Call& call) -> Results { return cosine_window(call, 0.42, 0.5, 0.08); }},
    {"MelWeightMatrix", mel_weights, pure, at(3, 4)},
};

}  // namespace

std::span<const Operator> signal_ops() { return table; }

}  // namespace kiln::detail::onnx
