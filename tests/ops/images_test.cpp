// Means of windows, transposed convolutions, padding and resampling, on inputs that are small enough to check
// by eye.
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Images);

using T = Tensor<>;
using enum Interpolation;

/// One sample with one channel.
T line(std::initializer_list<double> values) { return tensor(values).reshape({1, 1, -1}); }
T counting(const Shape& shape) { return arange(shape.numel()).to(DType::f32).reshape(shape); }

TEST_P(Images, ConvTransposeIsTheAdjointOfConv) {
  Rng rng(1);
  const T x = to_tensor(rng.array({2, 4, 9, 8}));
  const T w = to_tensor(rng.array({6, 2, 3, 2}));
  const T y = conv2d(x, w, {}, {.stride = {2, 3}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2});
  const T v = to_tensor(rng.array(y.shape()));
  const T back = conv_transpose2d(
      v, w, {},
      {.stride = {2, 3}, .padding = {1, 0}, .output_padding = {0, 2}, .groups = 2, .dilation = {1, 2}});
  EXPECT_NEAR(sum(back * x).item<double>(), sum(y * v).item<double>(), 1e-3);

  EXPECT_TRUE(holds(conv_transpose1d(line({1, 2}).squeeze(0), line({1, 10}), tensor({100.0}),
                                     {.output_padding = 2, .dilation = 3}),
                    {101, 102, 100, 110, 120, 100, 100}));
  EXPECT_EQ(conv_transpose3d(ones({1, 2, 2, 2, 2}), ones({2, 3, 1, 2, 3})).shape(), (Shape{1, 3, 2, 3, 4}));
  EXPECT_ERROR("conv_transpose1d: expected an output padding below the stride",
               conv_transpose1d(line({1}), line({1}), {}, {.output_padding = 1}));
  EXPECT_ERROR("leaves no result with padding [1]",
               conv_transpose1d(line({1}), line({1}), {}, {.padding = 1}));
  EXPECT_ERROR("needs 2 input channels", conv_transpose1d(line({1}), ones({2, 1, 1})));
}

TEST_P(Images, MaxPoolTellsWhereItsMaximaAre) {
  const auto [values, indices] =
      max_pool2d_with_indices(tensor({{{1.0, 9.0, 2.0}, {8.0, 3.0, 7.0}}}), 2, {.padding = 1});
  EXPECT_TRUE(holds(values, {1, 9, 8, 7}));
  EXPECT_TRUE(holds(indices, {0, 1, 3, 5}));
  EXPECT_EQ(indices.dtype(), DType::i64);
}

TEST_P(Images, AvgPoolCountsAsItIsTold) {
  const T x = line({3, 6, 9, 12});
  EXPECT_TRUE(holds_about(avg_pool1d(x, 3), {6}));
  EXPECT_TRUE(holds_about(avg_pool1d(x, 3, {.ceil_mode = true}), {6, 12}));
  EXPECT_TRUE(holds_about(avg_pool1d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true}), {3, 9, 6}));
  EXPECT_TRUE(holds_about(
      avg_pool1d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false}),
      {4.5, 9, 12}));
  EXPECT_TRUE(
      holds_about(avg_pool2d(counting({2, 2, 3}), 2, {.stride = 1, .divisor_override = 2}), {4, 6, 16, 18}));
  EXPECT_TRUE(holds(avg_pool3d(full({1, 2, 2, 2}, 60000, {DType::f16}), 2), {60000}));
  EXPECT_ERROR("avg_pool1d: expected a divisor other than 0", avg_pool1d(x, 2, {.divisor_override = 0}));
  EXPECT_ERROR("avg_pool1d: expected a floating input", avg_pool1d(x.to(DType::i32), 2));
}

TEST_P(Images, AdaptiveWindowsCoverTheInput) {
  EXPECT_TRUE(holds_about(adaptive_avg_pool1d(line({inf, 2, 4, 6, 8}), 3), {inf, 4, 7}));
  EXPECT_TRUE(holds_about(adaptive_avg_pool1d(line({2, 4}), 3), {2, 3, 4}));
  EXPECT_TRUE(holds_about(adaptive_avg_pool2d(counting({1, 2, 4}), {-1, 2}), {0.5, 2.5, 4.5, 6.5}));
  EXPECT_TRUE(holds_about(adaptive_avg_pool3d(counting({1, 2, 2, 2, 2}), 1), {3.5, 11.5}));
}

TEST_P(Images, PadInEveryMode) {
  const T x = tensor({1, 2, 3});
  EXPECT_TRUE(holds(pad(x, {2, 1}, {.value = 9}), {9, 9, 1, 2, 3, 9}));
  EXPECT_TRUE(holds(pad(x, {2, 1}, {PadMode::reflect}), {3, 2, 1, 2, 3, 2}));
  EXPECT_TRUE(holds(pad(x, {2, 1}, {PadMode::replicate}), {1, 1, 1, 2, 3, 3}));
  EXPECT_TRUE(holds(pad(x, {2, 1}, {PadMode::circular}), {2, 3, 1, 2, 3, 1}));
  EXPECT_TRUE(holds(pad(x, {-1, 2}, {PadMode::reflect}), {2, 3, 2, 1}));
  EXPECT_TRUE(holds(pad(x, {-1, 1}, {PadMode::circular}), {2, 3, 2}));
  EXPECT_TRUE(holds(pad(counting({2, 2}), {0, -1, 1, 0}), {0, 0, 2}));
  EXPECT_ERROR("pad: axis 0 of [3] is too short for a padding of 3", pad(x, {3, 0}, {PadMode::reflect}));
  EXPECT_ERROR("pad: -2 and -2 take away more", pad(x, {-2, -2}));
  EXPECT_ERROR("pad: expected two amounts for each of at most 1 axes, got 4", pad(x, {1, 1, 1, 1}));
}

TEST_P(Images, NearestKeepsOrDoublesPixelsWhereTheSizeDoes) {
  const T image = arange(4.0).reshape({1, 1, 2, 2});
  EXPECT_TRUE(holds(interpolate(image, {.scale_factor = {1.4, 2.3}}), {0, 0, 1, 1, 2, 2, 3, 3}));
  EXPECT_TRUE(holds(interpolate(line({0, 1}), {.scale_factor = 2.3}), {0, 0, 0, 1}));
}

TEST_P(Images, InterpolateInEveryMode) {
  const T x = line({0, 4, 8});
  EXPECT_TRUE(holds(interpolate(x, {.scale_factor = 2}), {0, 0, 4, 4, 8, 8}));
  EXPECT_TRUE(holds(interpolate(x.to(DType::u8), {.size = 2}), {0, 4}));
  EXPECT_TRUE(holds(interpolate(x, {.size = 2, .mode = nearest_exact}), {0, 8}));
  EXPECT_TRUE(holds_about(interpolate(x, {.size = 2, .mode = area}), {2, 6}));
  EXPECT_TRUE(holds_about(interpolate(x, {.size = 6, .mode = linear}), {0, 1, 3, 5, 7, 8}));
  EXPECT_TRUE(
      holds_about(interpolate(x, {.size = 5, .mode = linear, .align_corners = true}), {0, 2, 4, 6, 8}));
  EXPECT_TRUE(holds_about(interpolate(x, {.scale_factor = 0.8, .mode = linear}), {0.5, 5.5}));
  EXPECT_TRUE(holds_about(
      interpolate(x, {.scale_factor = 0.8, .mode = linear, .recompute_scale_factor = true}), {1, 7}));
  EXPECT_TRUE(holds_about(interpolate(counting({1, 1, 2, 2, 2}), {.size = 1, .mode = trilinear}), {3.5}));

  const T spike = line({0, 32, 0, 0}).unsqueeze(0);
  EXPECT_TRUE(holds_about(interpolate(spike, {.size = {1, 7}, .mode = bicubic, .align_corners = true}),
                          {0, 19, 32, 19, 0, -3, 0}));
  EXPECT_TRUE(holds_about(interpolate(spike, {.scale_factor = {1, 0.5}, .mode = bilinear, .antialias = true}),
                          {96.0 / 7, 32.0 / 7}));

  EXPECT_ERROR("interpolate: expected either a size or a scale factor", interpolate(x, {}));
  EXPECT_ERROR("interpolate: the mode is for 2 spatial axes", interpolate(x, {.size = 2, .mode = bilinear}));
  EXPECT_ERROR("interpolate: expected a size from 1 to 2^30", interpolate(x, {.scale_factor = nan}));
  EXPECT_ERROR("interpolate: expected at most 2^27 terms", interpolate(x, {.size = 1 << 30, .mode = linear}));
}

TEST_P(Images, GridSampleInEveryMode) {
  const T x = tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}}).reshape({1, 1, 2, 3});
  const T grid = tensor({{-0.5, 0.0}, {1.5, -1.0}, {-3.0, 1.0}}).reshape({1, 1, 3, 2});
  const auto sample = [&](Interpolation mode, GridPadding padding) {
    return grid_sample(x, grid, {mode, padding, true});
  };
  EXPECT_TRUE(holds_about(sample(bilinear, GridPadding::zeros), {3, 1.5, 0}));
  EXPECT_TRUE(holds_about(sample(bilinear, GridPadding::border), {3, 3, 4}));
  EXPECT_TRUE(holds_about(sample(bilinear, GridPadding::reflection), {3, 2.5, 6}));
  EXPECT_TRUE(holds_about(sample(nearest, GridPadding::zeros), {1, 3, 0}));
  EXPECT_TRUE(holds_about(sample(bicubic, GridPadding::border), {2.90625, 3.09375, 4}));
  EXPECT_TRUE(holds_about(
      grid_sample(counting({1, 1, 2, 2, 2}), tensor({0.5, -0.5, 0.0}).reshape({1, 1, 1, 1, 3})), {3}));
  EXPECT_ERROR("grid_sample: an input of shape [1, 1, 2, 3] needs a grid [1, ..., 2]", grid_sample(x, x));
}

TEST_P(Images, PixelShuffleAndItsInverse) {
  const T x = counting({4, 1, 2});
  EXPECT_TRUE(holds(pixel_shuffle(x, 2), {0, 2, 1, 3, 4, 6, 5, 7}));
  EXPECT_TRUE(holds(pixel_unshuffle(pixel_shuffle(x, 2), 2), x.to_vector<double>()));
  EXPECT_ERROR("pixel_shuffle: cannot divide 4 channels by the square of 3", pixel_shuffle(x, 3));
}

TEST_P(Images, StayOnTheDeviceAndSoCanBeCaptured) {
  const auto function = [](const T& x) {
    const T resized = interpolate(pad(x, {1, 1}, {PadMode::reflect}), {.size = 5, .mode = bicubic});
    return adaptive_avg_pool2d(avg_pool2d(grid_sample(resized, x.slice(3, 0, 2) / 9), 2, {.padding = 1}), 3);
  };
  auto captured = capture(function);
  for (const double shift : {0, -1, -2}) {
    const T x = counting({1, 1, 3, 3}) + shift;
    EXPECT_TRUE(holds_about(captured(x), function(x).to_vector<double>()));
  }
}

}  // namespace
}  // namespace kiln::test
