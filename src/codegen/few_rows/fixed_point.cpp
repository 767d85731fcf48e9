#include "codegen/few_rows/fixed_point.hpp"

#include <cstdint>
#include <span>

#include "codegen/few_rows/dot.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Fn;

/// Adding this rounds a real to an integer, which the sum's low 23 bits hold with a bias in each byte.
constexpr double rounder = 0x1p23 + 0x408080;
/// The largest real becomes this, which leaves room for the biases.
constexpr double most = 4e6;

Expr shifted(const Expr& word, int left) {
  return left == 0 ? word
                   : ir::apply(left > 0 ? Fn::shift_left : Fn::shift_right, {word, left > 0 ? left : -left});
}

Expr fold(std::span<const Expr> values, Expr (*combine)(const Expr&, const Expr&)) {
  if (values.size() == 1) return values[0];
  return combine(fold(values.first(values.size() / 2), combine),
                 fold(values.subspan(values.size() / 2), combine));
}

/// Unlike `maximum` it may drop a NaN, which makes it one instruction everywhere.
Expr larger(const Expr& a, const Expr& b) { return where(a > b, a, b); }

/// Byte `place` of each of four words, less its bias.
Expr digits_of(const std::array<Expr, 4>& words, int place) {
  Exprs fields;
  for (int i = 0; i < 4; ++i)
    fields.push_back(shifted(words[i], 8 * (i - place)) & static_cast<std::int32_t>(0xFFU << 8 * i));
  const Expr biased = fold(fields, ir::operator|);
  // Flipping the top bit of a byte subtracts 128, and the highest place has a bias of only 64.
  const Expr flipped =
      ir::apply(Fn::bitwise_xor, {biased, static_cast<std::int32_t>(place == 2 ? 0x40404040U : 0x80808080U)});
  return place == 2 ? flipped | shifted(flipped & 0x40404040, 1) : flipped;
}

}  // namespace

Exprs as_bytes(const Exprs& words, int bits) {
  if (bits == 8) return words;
  Exprs bytes;
  for (const Expr& word : words) {
    for (const int shift : {0, -4}) bytes.push_back(shifted(word, shift) & 0x0F0F0F0F);
  }
  return bytes;
}

FixedPoint::FixedPoint(ir::ProgramBuilder& builder, const Exprs& reals, int bits)
    : negated_sum_(fold(reals, ir::operator+) * -1) {
  Exprs sizes;
  for (const Expr& real : reals) sizes.push_back(ir::apply(Fn::abs, {real}));
  // The bound keeps the unit a normal number. A real that is not finite spoils the sum, and so the product.
  unit_ = maximum(fold(sizes, larger), 0x1p-100) * (1 / most);
  const Expr scale = 1 / unit_;
  const std::size_t step = 8 / bits;
  for (std::size_t word = 0; word < reals.size() / 4; ++word) {
    std::array<Expr, 4> rounded;
    for (std::size_t i = 0; i < rounded.size(); ++i)
      rounded[i] = builder.bits_of(fma(reals[(word / step * 4 + i) * step + word % step], scale, rounder));
    for (int place = 0; place < std::ssize(digits_); ++place)
      digits_[place].push_back(digits_of(rounded, place));
  }
}

Expr FixedPoint::dot(const Exprs& bytes, const Expr& zero) const {
  auto& builder = static_cast<ir::ProgramBuilder&>(unit_.builder());
  std::array<Expr, 3> sums{0, 0, 0};
  for (std::size_t place = 0; place < sums.size(); ++place) {
    for (std::size_t i = 0; i < bytes.size(); ++i)
      sums[place] = builder.dot_bytes(bytes[i], digits_[place][i], sums[place]);
  }
  const Expr total = fma(builder.convert(sums[2], DType::f32), 1 << 16,
                         builder.convert(sums[1] * 256 + sums[0], DType::f32));
  return fma(total, unit_, negated_sum_ * zero);
}

}  // namespace kiln::detail
