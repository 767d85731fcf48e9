#include <bit>
#include <cmath>
#include <memory>

#include "core/elements.hpp"
#include "kiln/core/layout.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

using detail::Layout;

TEST(DTypes, PromoteAsInPyTorch) {
  using enum DType;
  const DType table[10][10] = {
      {boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64},
      {u8, u8, i16, i16, i32, i64, f16, bf16, f32, f64},
      {i8, i16, i8, i16, i32, i64, f16, bf16, f32, f64},
      {i16, i16, i16, i16, i32, i64, f16, bf16, f32, f64},
      {i32, i32, i32, i32, i32, i64, f16, bf16, f32, f64},
      {i64, i64, i64, i64, i64, i64, f16, bf16, f32, f64},
      {f16, f16, f16, f16, f16, f16, f16, f32, f32, f64},
      {bf16, bf16, bf16, bf16, bf16, bf16, f32, bf16, f32, f64},
      {f32, f32, f32, f32, f32, f32, f32, f32, f32, f64},
      {f64, f64, f64, f64, f64, f64, f64, f64, f64, f64},
  };
  for (int a = 0; a < 10; ++a) {
    for (int b = 0; b < 10; ++b) EXPECT_EQ(promote_types(all_dtypes[a], all_dtypes[b]), table[a][b]);
  }
}

/// The value of a 16-bit float with `fraction_bits`, by IEEE 754's definition.
double decode(int bits, int fraction_bits) {
  const int top_exponent = (1 << (15 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits & top_exponent;
  const double fraction = std::ldexp(bits & ((1 << fraction_bits) - 1), -fraction_bits);
  const double sign = bits < 0x8000 ? 1 : -1;
  if (exponent == top_exponent) return fraction == 0 ? sign * inf : nan;
  return sign * std::ldexp(exponent == 0 ? 2 * fraction : 1 + fraction, exponent - top_exponent / 2);
}

template <class Half>
void expect_every_value_converts(int fraction_bits) {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const float value = Half{static_cast<std::uint16_t>(bits)}.widen();
    const double want = decode(bits, fraction_bits);
    if (std::isnan(want)) {
      ASSERT_TRUE(std::isnan(value) && std::isnan(Half::from(value).widen())) << bits;
    } else {
      ASSERT_TRUE(value == want && Half::from(value).bits == bits) << bits;
    }
  }
  EXPECT_TRUE(std::isnan(Half::from(std::bit_cast<float>(0x7F800001)).widen()));
}

TEST(Halves, EveryValueWidensAndComesBack) {
  expect_every_value_converts<detail::Half>(10);
  expect_every_value_converts<detail::BFloat16>(7);
}

TEST(Scalars, RememberTheirKind) {
  EXPECT_EQ(Scalar(true).dtype(), DType::boolean);
  EXPECT_EQ(Scalar(std::uint8_t{3}).dtype(), DType::i64);
  EXPECT_EQ(Scalar(1.F).dtype(), DType::f64);
  EXPECT_EQ(Scalar(-2.9).integer(), -2);
  EXPECT_EQ(Scalar(nan).integer(), 0);
  EXPECT_EQ(Scalar(1e30).integer(), std::numeric_limits<std::int64_t>::max());
}

TEST(ShapeClass, TakesAnyIntegersAndChecksItsAxes) {
  const Shape shape{2, std::size_t{3}, std::int64_t{4}};
  EXPECT_EQ(shape, Shape(std::vector{2, 3, 4}));
  EXPECT_NE(shape, Shape(2, 3));
  EXPECT_EQ(shape.numel(), 24);
  EXPECT_EQ(shape[-3], 2);
  EXPECT_EQ(Shape().numel(), 1);
  EXPECT_EQ(to_string(Shape()), "[]");
  EXPECT_ERROR("axis 3 is out of range for [2, 3, 4]", shape[3]);
}

std::vector<std::int64_t> positions(const Layout& layout) {
  std::vector<std::int64_t> all;
  for (const Index& at : Indices(layout.shape)) {
    std::int64_t& position = all.emplace_back(layout.offset);
    for (int axis = 0; axis < at.rank(); ++axis) position += at[axis] * layout.strides[axis];
  }
  return all;
}

/// The only layout that could reach `wanted`: each stride is given by the first step along its axis.
Layout only_candidate(const Shape& shape, const std::vector<std::int64_t>& wanted) {
  Layout layout = Layout::dense(shape);
  layout.offset = wanted[0];
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) layout.strides[axis] = wanted[layout.strides[axis]] - wanted[0];
  }
  return layout;
}

Layout random_layout(Rng& rng) {
  const int rank = 1 + rng.axis(4);
  const Shape shape = rng.shape(rank, 1, 4);
  Layout layout = Layout::dense(shape, rng.coin() ? detail::row_major(rank) : rng.permutation(rank));
  const int axis = rng.axis(rank);
  if (rng.coin()) return layout.sliced(axis, 0, 1, 1).expanded(shape);
  const std::int64_t step = rng.integer(1, 2);
  const std::int64_t start = rng.integer(0, shape[axis] - 1);
  return layout.sliced(axis, start, (shape[axis] - start + step - 1) / step, step);
}

TEST(Layouts, AReshapeIsAViewExactlyIfStridesCanExpressIt) {
  Rng rng(1);
  int views = 0;
  constexpr int trials = 4000;
  for (int trial = 0; trial < trials; ++trial) {
    const Layout layout = random_layout(rng);
    Shape to = rng.shape(1 + rng.axis(4), 1, 1);
    for (std::int64_t left = layout.shape.numel(), factor = 2; left > 1; ++factor) {
      for (; left % factor == 0; left /= factor) to[rng.axis(to.rank())] *= factor;
    }
    const std::vector<std::int64_t> wanted = positions(layout);
    const std::optional<Layout> view = layout.reshaped(to);
    ASSERT_EQ(view.has_value(), positions(only_candidate(to, wanted)) == wanted)
        << layout.shape << " by " << layout.strides << " to " << to;
    if (!view) continue;
    ASSERT_EQ(positions(*view), wanted);
    ++views;
  }
  EXPECT_GT(views, trials / 4);
  EXPECT_LT(views, trials * 9 / 10);
}

TEST(Layouts, KnowTheirOrderAndReach) {
  const Layout images = Layout::dense({2, 3, 4, 5}, detail::channels_last(4));
  EXPECT_EQ(images.strides, Shape(60, 1, 15, 3));
  EXPECT_EQ(images.order(), detail::channels_last(4));
  EXPECT_FALSE(images.is_dense());
  EXPECT_TRUE(images.permuted({0, 2, 3, 1}).is_dense());
  EXPECT_EQ(images.reach(), 119);
}

TEST(SmallVectors, OwnTheirElementsInlineAndOnTheHeap) {
  const auto token = std::make_shared<int>();
  for (const int count : {0, 2, 3, 9}) {
    detail::SmallVector<std::shared_ptr<int>, 2> original;
    for (int i = 0; i < count; ++i) original.push_back(token);
    auto copy = original;
    EXPECT_EQ(token.use_count(), 1 + 2 * count);
    copy = std::move(original);
    EXPECT_EQ(std::ssize(copy), count);
    EXPECT_EQ(token.use_count(), 1 + count);
  }
  EXPECT_EQ(token.use_count(), 1);
}

}  // namespace
}  // namespace kiln::test
