#include <algorithm>
#include <optional>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Windows);

using T = Tensor<>;

/// Everything has one entry for each spatial axis.
struct Geometry {
  Shape input;
  Shape kernel;
  Shape stride;
  Shape before;
  Shape after;
  Shape dilation;
  bool ceil_mode = false;

  int rank() const { return input.rank(); }
  std::int64_t extent(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

  /// Slides the window for as long as it fits. In ceil mode it goes on if input is left that it can start in.
  Shape output() const {
    Shape sizes;
    for (int axis = 0; axis < rank(); ++axis) {
      const std::int64_t room = before[axis] + input[axis] + after[axis] - extent(axis);
      const std::int64_t fitting = room / stride[axis] + 1;
      const bool one_more =
          ceil_mode && room % stride[axis] != 0 && fitting * stride[axis] < before[axis] + input[axis];
      sizes.push_back(fitting + (one_more ? 1 : 0));
    }
    return sizes;
  }

  /// The position in a channel that `tap` of the output element `at` reads, unless that is padding.
  std::optional<std::int64_t> source(const Index& at, const Index& tap) const {
    std::int64_t flat = 0;
    for (int axis = 0; axis < rank(); ++axis) {
      const std::int64_t position = at[axis + 2] * stride[axis] - before[axis] + tap[axis] * dilation[axis];
      if (position < 0 || position >= input[axis]) return std::nullopt;
      flat = flat * input[axis] + position;
    }
    return flat;
  }

  std::string describe() const {
    return " kernel " + to_string(kernel) + " stride " + to_string(stride) + " padding " + to_string(before) +
           to_string(after) + " dilation " + to_string(dilation) + (ceil_mode ? " ceil" : "");
  }
};

Shape images(std::int64_t count, std::int64_t channels, const Shape& spatial) {
  Shape shape{count, channels};
  for (const std::int64_t size : spatial) shape.push_back(size);
  return shape;
}

Array convolve(const Geometry& geometry, std::int64_t groups, const Arrays& inputs) {
  const Array& x = inputs[0];
  const Array& weight = inputs[1];
  const std::int64_t depth = weight.shape[1];
  const std::int64_t plane = geometry.input.numel();
  const std::int64_t taps = geometry.kernel.numel();
  Array y = Array::filled(images(x.shape[0], weight.shape[0], geometry.output()));
  for (const Index& at : Indices(y.shape)) {
    const std::int64_t first_channel = at[0] * x.shape[1] + at[1] / (weight.shape[0] / groups) * depth;
    std::int64_t filter = at[1] * depth * taps;
    double sum = inputs.size() > 2 ? inputs[2].values[at[1]] : 0;
    for (const Index& tap : Indices(geometry.kernel)) {
      if (const std::optional<std::int64_t> source = geometry.source(at, tap)) {
        const double* const pixel = x.values.data() + first_channel * plane + *source;
        for (std::int64_t c = 0; c < depth; ++c) sum += pixel[c * plane] * weight.values[filter + c * taps];
      }
      ++filter;
    }
    y[at] = sum;
  }
  return y;
}

Array pool(const Geometry& geometry, const Array& x) {
  Array y = Array::filled(images(x.shape[0], x.shape[1], geometry.output()), -inf);
  for (const Index& at : Indices(y.shape)) {
    const std::int64_t channel = (at[0] * x.shape[1] + at[1]) * geometry.input.numel();
    for (const Index& tap : Indices(geometry.kernel)) {
      if (const auto source = geometry.source(at, tap)) y[at] = std::max(y[at], x.values[channel + *source]);
    }
  }
  return y;
}

struct Channels {
  std::int64_t batch = 2;
  std::int64_t in = 3;
  std::int64_t out = 4;
  std::int64_t groups = 1;
  bool bias = true;
};

Case conv_case(const Geometry& g, const Channels& c, const std::optional<Padding>& padding = {}) {
  std::vector<Input> inputs{{images(c.batch, c.in, g.input)}, {images(c.out, c.in / c.groups, g.kernel)}};
  if (c.bias) inputs.push_back({{c.out}});
  const ConvOptions options{g.stride, padding.value_or(Padding::uneven(g.before, g.after)), g.dilation,
                            c.groups};
  const auto op = std::array{conv1d<Default>, conv2d<Default>, conv3d<Default>}[g.rank() - 1];
  return {"conv" + g.describe() + " groups " + std::to_string(c.groups), inputs,
          [=](Operands& x) { return op(x[0], x[1], x[2], options); },
          [=](const Arrays& x) { return convolve(g, c.groups, x); }};
}

Case pool_case(const Geometry& g, const Channels& c, Takes takes = Takes::numbers) {
  const MaxPoolOptions options{g.stride, g.before, g.dilation, g.ceil_mode};
  const auto op = std::array{max_pool1d<Default>, max_pool2d<Default>, max_pool3d<Default>}[g.rank() - 1];
  return {"max_pool" + g.describe(),
          {{images(c.batch, c.in, g.input)}},
          [=](Operands& x) { return op(x[0], g.kernel, options); },
          [=](const Arrays& x) { return pool(g, x[0]); },
          takes};
}

Geometry square_geometry(std::int64_t input, std::int64_t kernel, std::int64_t stride, std::int64_t padding) {
  return {{input, input}, {kernel, kernel}, {stride, stride}, {padding, padding}, {padding, padding}, {1, 1}};
}

/// Pooling's padding is even, and at most half the kernel.
Geometry random_geometry(Rng& rng, int rank, bool pools) {
  Geometry g{{}, rng.shape(rank, 1, rank == 3 ? 2 : 4), rng.shape(rank, 1, 3), {}, {}, rng.shape(rank, 1, 2)};
  for (int axis = 0; axis < rank; ++axis) {
    g.before.push_back(rng.integer(0, pools ? g.kernel[axis] / 2 : 3));
    g.after.push_back(pools ? g.before[axis] : rng.integer(0, 2));
    const std::int64_t least = std::max<std::int64_t>(g.extent(axis) - g.before[axis] - g.after[axis], 1);
    g.input.push_back(least + rng.integer(0, 12 / rank - 1));
  }
  g.ceil_mode = pools && rng.coin();
  return g;
}

TEST_P(Windows, EveryDtypeAndPlacement) {
  check({conv_case(square_geometry(6, 3, 1, 1), {}), conv_case(square_geometry(7, 3, 2, 1), {.bias = false}),
         pool_case(square_geometry(6, 2, 2, 0), {.in = 8}), pool_case(square_geometry(7, 3, 2, 1), {})});
}

TEST_P(Windows, RandomConvolutions) {
  Rng rng(1);
  std::vector<Case> cases;
  for (int i = 0; i < (compiles_kernels() ? 9 : 60); ++i) {
    const Geometry geometry = random_geometry(rng, i % 3 + 1, false);
    const std::int64_t groups = rng.coin() ? 1 : rng.integer(2, 3);
    cases.push_back(conv_case(geometry, {rng.integer(1, 2), groups * rng.integer(1, 3),
                                         groups * rng.integer(1, 3), groups, rng.coin()}));
  }
  check(cases, Effort::sample);
}

TEST_P(Windows, ChannelsPastTheBlocksOfTunedKernels) {
  check({conv_case(square_geometry(5, 3, 1, 1), {.in = 1, .out = 32}),
         conv_case(square_geometry(5, 3, 2, 1), {.in = 19, .out = 35}),
         conv_case(square_geometry(4, 1, 1, 0), {.in = 32, .out = 72}),
         conv_case(square_geometry(5, 3, 1, 1), {.in = 20, .out = 20, .groups = 20}),
         pool_case(square_geometry(5, 2, 2, 0), {.in = 35})},
        Effort::sample);
}

TEST_P(Windows, SamePaddingPutsTheOddZeroAfter) {
  check({conv_case({{5, 6}, {2, 3}, {1, 1}, {0, 2}, {1, 2}, {1, 2}}, {}, Padding::same()),
         conv_case({{5}, {4}, {1}, {4}, {5}, {3}}, {}, Padding::same())},
        Effort::sample);
}

TEST_P(Windows, RandomPoolings) {
  Rng rng(2);
  std::vector<Case> cases;
  for (int i = 0; i < (compiles_kernels() ? 12 : 90); ++i) {
    const Geometry geometry = random_geometry(rng, i % 3 + 1, true);
    // A dilated window may hold nothing but padding, and its -inf has no finite difference.
    const Array padding_alone = pool(geometry, Array::filled(images(1, 1, geometry.input)));
    if (std::ranges::count(padding_alone.values, -inf) > 0) continue;
    cases.push_back(pool_case(geometry, {rng.integer(1, 2), rng.integer(1, 9)}));
  }
  cases.push_back(pool_case(square_geometry(19, 17, 2, 0), {}));
  check(cases, Effort::sample);
}

TEST_P(Windows, PoolingChannelsThatLieSideBySide) {
  for (const auto& [channels, dtype] : {std::pair(16, DType::bf16), {12, DType::f32}, {6, DType::f64}}) {
    Rng rng(channels);
    Array values = rng.array({2, channels, 7, 6});
    Array weights = rng.array({2, channels, 4, 3});
    const auto pooled = [&](Placement placement) {
      const T x = place(values, dtype, placement).require_grad();
      const T y = max_pool2d(x, 3, {.stride = 2, .padding = 1});
      return std::pair(y, y.backward(place(weights, dtype, placement))[x]);
    };
    const auto [y, gradient] = pooled(Placement::channels_last);
    const auto [want, want_gradient] = pooled(Placement::dense);
    EXPECT_TRUE(agrees(y, want));
    EXPECT_TRUE(agrees(gradient, want_gradient, tolerance(dtype)));
  }
}

TEST_P(Windows, AnEmptyBatch) {
  check({conv_case(square_geometry(4, 3, 1, 0), {.batch = 0}),
         pool_case(square_geometry(4, 2, 2, 0), {.batch = 0})},
        Effort::sample);
}

TEST_P(Windows, OneSampleNeedsNoBatchAxis) {
  const T x = tensor({{1.0, 2.0, 3.0, 4.0}});
  const T y = conv1d(x, tensor({{{1.0, 10.0}}}));
  EXPECT_EQ(y.shape(), Shape(1, 3));
  EXPECT_TRUE(holds(y, {21, 32, 43}));
  EXPECT_EQ(max_pool1d(x, 2).shape(), Shape(1, 2));
  EXPECT_TRUE(holds(max_pool1d(x, 2), {2, 4}));
}

TEST_P(Windows, PoolingGivesTheGradientToTheFirstMaximumOrTheLastNaN) {
  const T x = tensor({{2.0, 2.0, 1.0, nan, 5.0, nan, -inf, -inf, -inf}}).require_grad();
  const T y = max_pool1d(x, 3);
  EXPECT_TRUE(holds(y, {2, nan, -inf}));
  EXPECT_TRUE(holds(y.backward(tensor({{1.0, 2.0, 3.0}}))[x], {1, 0, 0, 0, 0, 2, 3, 0, 0}));
}

TEST_P(Windows, PaddingNeverWinsAPooling) {
  const T x = tensor({{-inf, -inf}}).require_grad();
  const T y = max_pool1d(x, 2, {.padding = 1});
  EXPECT_TRUE(holds(y, {-inf, -inf}));
  EXPECT_TRUE(holds(y.backward(tensor({{1.0, 2.0}}))[x], {1, 2}));
}

}  // namespace
}  // namespace kiln::test
