#include "io/onnx/file/elements.hpp"
#include "io/onnx/ops/common.hpp"
#include "io/onnx/ops/windows.hpp"
#include "kiln/autodiff/no_grad.hpp"
#include "quantization/grouped.hpp"

namespace kiln::detail::onnx {
namespace {

/// A scale or a zero point, shaped to broadcast with x: one for all, for each position of `axis`, or for each
/// block.
AnyTensor spread(AnyTensor numbers, const Shape& x, std::int64_t axis, std::int64_t block = 0) {
  if (numbers.shape().numel() == 1) return reshape(std::move(numbers), {});
  const int own = wrap_existing_axis("axis", axis, x);
  if (block > 0) return narrow(repeat_interleave(std::move(numbers), block, own, {}), own, 0, x[own]);
  return numbers.rank() == 1 ? reshape(numbers, line_shape(x.rank(), own, numbers.shape()[0])) : numbers;
}

AnyTensor along_own_axis(const Call& call, int input) {
  return spread(call[input], call.shape(0), call.integer("axis", 1), call.integer("block_size", 0));
}

const ElementType& integer_type(DType dtype) {
  return ElementType::numbered(dtype == DType::i8    ? 3
                               : dtype == DType::i16 ? 5
                               : dtype == DType::i32 ? 6
                                                     : 2);
}

/// Rounds halves to even, and saturates.
AnyTensor to_integers(AnyTensor reals, Operand zero, const ElementType& type) {
  if (type.bits == 0 || type.bits > 32) fail("Kiln cannot quantize to {}", type.name);
  return cast(clamp(widen(map(Fn::round, std::move(reals))) + std::move(zero), type.least(), type.most()),
              type.holder().dtype);
}

Results quantize_linearly(Call& call) {
  const std::int64_t named = call.integer("output_dtype", 0);
  const ElementType& type =
      named != 0 ? ElementType::numbered(named) : integer_type(call.has(2) ? call.dtype(2) : DType::u8);
  return to_integers(call[0] / along_own_axis(call, 1),
                     call.has(2) ? Operand(along_own_axis(call, 2)) : Operand(0), type);
}

/// In a quantize-dequantize pair, input 3 is what was quantized. Its gradient passes straight through, except
/// where it saturated.
Results dequantize_linearly(Call& call) {
  const AnyTensor scales = along_own_axis(call, 1);
  const AnyTensor integers = call.has(2) ? cast(call[0], DType::i32) - along_own_axis(call, 2) : call[0];
  AnyTensor y = cast(cast(integers, DType::f32) * scales, call.dtype("output_dtype", scales.dtype()));
  if (!call.has(3) || !is_grad_enabled()) return y;
  const AnyTensor x = call[3];
  const AnyTensor untracked = [&] {
    const NoGrad guard;
    return x * 1;
  }();
  return y + like(y, where(map(Fn::le, map(Fn::abs, untracked - y), map(Fn::abs, scales) * 0.501),
                           x - untracked, 0));
}

Results quantize_dynamically(Call& call) {
  const AnyTensor x = widen(call[0]);
  const AnyTensor least = map(Fn::minimum, reduce(Reduce::min, x, {}, false), 0);
  const AnyTensor range = map(Fn::maximum, reduce(Reduce::max, x, {}, false), 0) - least;
  const AnyTensor scale = where(equal(range, 0), 1, range / 255);
  const AnyTensor zero = to_integers(-least / scale, 0, integer_type(DType::u8));
  return {to_integers(x / scale, zero, integer_type(DType::u8)), scale, zero};
}

/// The integers of an input less their zero point, in f32.
AnyTensor centred(const Call& call, int input, int zero, std::int64_t axis) {
  const AnyTensor x = cast(call[input], DType::f32);
  return call.has(zero) ? x - spread(call[zero], x.shape(), axis) : x;
}

/// This many products of two 9-bit integers add up exactly in f32, whose products are the fast ones.
constexpr std::int64_t exact_terms = 256;

AnyTensor integer_product(const AnyTensor& a, const AnyTensor& b) {
  AnyTensor total;
  for (std::int64_t first = 0; first == 0 || first < a.shape()[-1]; first += exact_terms) {
    const auto part = [&](const AnyTensor& x, int axis) {
      return slice(x, axis, first, first + exact_terms, 1);
    };
    AnyTensor terms = cast(matmul(part(a, -1), part(b, b.rank() > 1 ? -2 : 0)), DType::i32);
    total = first == 0 ? std::move(terms) : std::move(total) + std::move(terms);
  }
  return total;
}

/// The sums are exact up to 2^24, and have the precision of f32 beyond.
AnyTensor integer_convolution(const Call& call, AnyTensor x, AnyTensor weight) {
  return map(Fn::round, convolve(call, std::move(x), std::move(weight), {}));
}

Results multiply_integers(Call& call) {
  return integer_product(centred(call, 0, 2, -2), centred(call, 1, 3, -1));
}

Results convolve_integers(Call& call) {
  return cast(integer_convolution(call, centred(call, 0, 2, 1), centred(call, 1, 3, 0)), DType::i32);
}

/// The inputs are two factors and the result, each with a scale and a zero point.
AnyTensor requantized(const Call& call, const AnyTensor& sums, int axis_of_first, int axis_of_second) {
  const auto of = [&](int input, int axis) {
    return spread(cast(call[input], DType::f32), sums.shape(), axis);
  };
  return to_integers(
      cast(sums, DType::f32) * (of(1, axis_of_first) * of(4, axis_of_second) / of(6, axis_of_first)),
      of(7, axis_of_first), integer_type(call.dtype(7)));
}

Results multiply_quantized(Call& call) {
  return requantized(call, integer_product(centred(call, 0, 2, -2), centred(call, 3, 5, -1)), -2, -1);
}

Results convolve_quantized(Call& call) {
  const AnyTensor sums = integer_convolution(call, centred(call, 0, 2, 1), centred(call, 3, 5, 0));
  return requantized(call, call.has(8) ? sums + spread(call[8], sums.shape(), 1) : sums, 1, 1);
}

/// The weight is [N, blocks, bytes], with the first of a byte's integers in its lowest bits. The load has
/// made i32 words of those that a grouped product can read.
Results multiply_by_blocks(Call& call) {
  const std::int64_t bits = call.integer("bits", 4);
  const std::int64_t columns = call.integer("N");
  if ((bits != 2 && bits != 4 && bits != 8) || call.has(4))
    fail("expected 2, 4 or 8 bits without group indices, got {} bits", bits);
  const auto unpacked = [&](int input, const Shape& words, const Shape& planes) {
    const DType dtype = call.dtype(input);
    const AnyTensor shifts = arange(call.executor(), 0, 8 * size_of(dtype), bits, dtype);
    return map(Fn::bitwise_and, map(Fn::shift_right, reshape(call[input], words), reshape(shifts, planes)),
               (1 << bits) - 1);
  };
  const AnyTensor scales = reshape(call[2], {columns, -1, 1, 1});
  const std::int64_t blocks = scales.shape()[1];
  AnyTensor zeros = call.optional(3);
  if (zeros.defined() && !is_floating(zeros.dtype()))
    zeros = narrow(flatten(unpacked(3, {columns, -1, 1}, {-1}), 1, 2), 1, 0, blocks);
  AnyTensor x = call[0];
  AnyTensor bias = call.optional(5);
  if (call.dtype(1) == DType::i32 && (!zeros.defined() || zeros.dtype() == DType::u8)) {
    AnyTensors parts{reshape(call[1], {columns, -1}), flatten(scales, 1, 3)};
    if (zeros.defined()) parts.push_back(zeros);
    std::vector<TensorSpec> specs;
    for (const AnyTensor& part : parts) specs.push_back(part.spec());
    const TensorSpec spec{{columns, call.integer("K")}, scales.dtype()};
    Grouped::check(spec, {static_cast<int>(bits)}, specs);
    AnyTensor weight = Grouped::make(spec, {static_cast<int>(bits)}, std::move(parts));
    cast_alike(x, weight, bias);
    return linear(x, weight, bias);
  }
  Operand zero = 1 << (bits - 1);
  if (zeros.defined()) zero = like(scales, reshape(zeros, scales.shape()));
  // Each block is unpacked one plane of bits after the other, which keeps its bytes the innermost axis for
  // vector instructions. The far smaller x is permuted to match.
  AnyTensor weight =
      (like(scales, unpacked(1, {columns, blocks, 1, -1}, {-1, 1})) - std::move(zero)) * scales;
  const Shape interleaved{blocks, weight.shape()[3], weight.shape()[2]};
  weight = flatten(weight, 1, 3);
  const int last = call[0].shape().rank() - 1;
  x = pad_axis(x, last, 0, weight.shape()[1] - call.integer("K"));
  x = flatten(transpose(unflatten(x, -1, interleaved), -1, -2), -3, -1);
  cast_alike(x, weight, bias);
  return linear(x, weight, bias);
}

constexpr Operator table[] = {
    {"QuantizeLinear", quantize_linearly, pure, 0, at(1)},
    {"DequantizeLinear", dequantize_linearly, pure, 0, at(1)},
    {"DynamicQuantizeLinear", quantize_dynamically},
    {"MatMulInteger", multiply_integers},
    {"ConvInteger", convolve_integers},
    {"QLinearMatMul", multiply_quantized, pure, 0, at(1, 4, 6)},
    {"QLinearConv", convolve_quantized, pure, 0, at(1, 4, 6)},
    {"com.microsoft.QuantizeLinear", quantize_linearly, pure, 0, at(1)},
    {"com.microsoft.DequantizeLinear", dequantize_linearly, pure, 0, at(1)},
    {"com.microsoft.MatMulNBits", multiply_by_blocks, pure, 0, at(2, 3)},
};

}  // namespace

std::span<const Operator> quantization_ops() { return table; }

}  // namespace kiln::detail::onnx
