// Every candidate for a convolution's data gradient, on numbers whose products and sums are exact in f32.
#include <algorithm>
#include <set>

#include "kiln/ops/descriptors.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/tuning.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(DataGrad, (std::vector<std::string>{"cpu-nofusion", "cuda-nofusion", "vulkan-nofusion"}));

constexpr TunedOp op = TunedOp::conv_data_grad;

struct Axis {
  std::int64_t input;
  std::int64_t size;
  std::int64_t stride;
  std::int64_t before = 0;
  std::int64_t after = 0;
  std::int64_t dilation = 1;

  std::int64_t spare() const { return input + before + after - dilation * (size - 1) - 1; }
  ops::WindowAxis window() const { return {input, spare() / stride + 1, size, stride, before, dilation}; }
};

struct Geometry {
  std::vector<Axis> axes;
  std::int64_t in_channels = 32;
  std::int64_t out_channels = 8;
  std::int64_t batch = 2;
  Placement weight = Placement::dense;
  Placement gradient = Placement::channels_last;
  bool swaps_taps = false;
  std::int64_t groups = 1;
};

Array multiples(Rng& rng, const Shape& shape, double step) {
  Array array = Array::filled(shape);
  for (double& value : array.values) value = static_cast<double>(rng.integer(-8, 8)) * step;
  return array;
}

class Problem {
 public:
  Problem(const Geometry& geometry, DType dtype) {
    conv_.groups = geometry.groups;
    Shape x{geometry.batch, geometry.in_channels};
    Shape y{geometry.batch, geometry.out_channels};
    Shape filters{geometry.out_channels, geometry.in_channels / geometry.groups};
    for (const Axis& axis : geometry.axes) {
      conv_.window.axes[conv_.window.rank++] = axis.window();
      x.push_back(axis.input);
      y.push_back(axis.window().output);
      filters.push_back(axis.size);
    }
    Rng rng(1);
    Array dy = multiples(rng, y, 1.0 / 8);
    Array weight = multiples(rng, filters, 1.0 / 4);
    dy_ = place(dy, dtype, geometry.gradient);
    weight_ = place(weight, dtype, geometry.weight);
    if (geometry.swaps_taps) weight_ = to_tensor(Array::of(weight_.transpose(2, 3)), dtype).transpose(2, 3);
    // The loops below are too slow for a large problem, and the small ones vouch for the CPU backend.
    const auto on_cpu = [](const Tensor<>& given) { return given.to(Device("cpu")).to(DType::f32); };
    const bool is_large = x.numel() > 1 << 20;
    want_ =
        rounded(is_large ? Array::of(run(on_cpu(dy_), on_cpu(weight_))) : accumulate(dy, weight, x), dtype);
  }

  std::vector<std::string> candidates() const {
    return candidates_for(op, [&] { return run(dy_, weight_); });
  }

  void check(const std::string& candidate) const {
    SCOPED_TRACE(candidate);
    const Forced forced(op, candidate);
    const Tensor<> got = run_into_poison();
    const TuningChoice choice = latest_choice(op);
    EXPECT_EQ(choice.winner, candidate);
    EXPECT_TRUE(is_near(Array::of(got), want_, 0)) << choice.problem;
  }

 private:
  Tensor<> run(const Tensor<>& dy, const Tensor<>& weight) const {
    return detail::typed<Default>(
        detail::run(ops::ConvDataGrad{conv_}, detail::erase(dy), detail::erase(weight)));
  }

  /// By the definition: each window spreads its gradient over the inputs under it.
  Array accumulate(const Array& dy, const Array& weight, const Shape& shape) const {
    Array dx = Array::filled(shape);
    const std::int64_t channels = weight.shape[1];
    const std::int64_t filters = weight.shape[0] / conv_.groups;
    const std::int64_t pixels = shape.numel() / (shape[0] * shape[1]);
    for (const Index& at : Indices(dy.shape)) {
      for (const Index& tap : Indices(with(with(weight.shape, 0, 1), 1, 1))) {
        Index target = with(at, 1, at[1] / filters * channels);
        bool is_inside = true;
        for (int i = 2; i < shape.rank(); ++i) {
          const ops::WindowAxis& axis = conv_.window.axes[i - 2];
          target[i] = at[i] * axis.stride - axis.padding + tap[i] * axis.dilation;
          is_inside = is_inside && target[i] >= 0 && target[i] < axis.input;
        }
        if (!is_inside) continue;
        double* const sums = &dx[target];
        const double* const factors = &weight.values[weight.position(with(tap, 0, at[1]))];
        const double gradient = dy[at];
        for (std::int64_t c = 0; c < channels; ++c)
          sums[c * pixels] += gradient * factors[c * conv_.window.taps()];
      }
    }
    return dx;
  }

  /// Frees several results' worth of NaN first, from which the pool then serves the real one.
  Tensor<> run_into_poison() const {
    std::set<std::uintptr_t> poisoned;
    const auto address_of = [](const Tensor<>& held) {
      return reinterpret_cast<std::uintptr_t>(to_blob(held).data());
    };
    {
      std::vector<Tensor<>> fillers(8);
      for (Tensor<>& filler : fillers)
        poisoned.insert(address_of(filler = full(want_.shape, nan, {.dtype = dy_.dtype()})));
    }
    sync(default_device());  // A blob keeps its memory until then.
    Tensor<> dx = run(dy_, weight_);
    const auto is_poisoned = [&](std::uintptr_t start) {
      return address_of(dx) - start < want_.values.size() * size_of(dx.dtype());
    };
    EXPECT_TRUE(std::ranges::any_of(poisoned, is_poisoned));
    return dx;
  }

  ops::Conv conv_;
  Tensor<> dy_;
  Tensor<> weight_;
  Array want_;
};

bool is_library(const std::string& candidate) { return candidate.starts_with("cudnn"); }

/// A software device compiles for seconds, so there each family runs only its first tiling.
void check_each_candidate(const Geometry& geometry, DType dtype) {
  const Problem problem(geometry, dtype);
  const bool is_sparing = default_device().info().is_software;
  if (geometry.out_channels <= 8) problem.check("general");
  std::set<std::string> families;
  for (const std::string& candidate : problem.candidates()) {
    // cuDNN's transforms round on the way, so they are checked with a tolerance among the other ops.
    if (is_library(candidate)) continue;
    if (families.insert(candidate.substr(0, candidate.find('/'))).second || !is_sparing)
      problem.check(candidate);
  }
  EXPECT_TRUE(!families.empty() || geometry.groups > 1);
}

void check_usual_windows(DType dtype) {
  const std::vector<Axis> uneven = {{11, 3, 2, 1, 2}, {13, 4, 3, 2, 1}};
  const std::vector<Axis> padded = {{11, 4, 2, 1, 1}, {13, 4, 2, 1, 1}};
  for (const Geometry& geometry : {
           Geometry{{{11, 4, 2}, {13, 4, 2}}},
           Geometry{padded},
           Geometry{uneven},
           Geometry{.axes = uneven, .in_channels = 4},
           Geometry{.axes = uneven, .swaps_taps = true},
           Geometry{.axes = padded, .weight = Placement::gapped, .gradient = Placement::gapped},
       }) {
    check_each_candidate(geometry, dtype);
  }
}

TEST_P(DataGrad, IsExactInF32) { check_usual_windows(DType::f32); }
TEST_P(DataGrad, IsExactInF16) { check_usual_windows(DType::f16); }
TEST_P(DataGrad, IsExactInBf16) { check_usual_windows(DType::bf16); }

TEST_P(DataGrad, IsExactInTf32) {
  set_tf32(true);
  check_usual_windows(DType::f32);
  set_tf32(false);
}

TEST_P(DataGrad, PixelsThatNoWindowReachesAreZero) {
  // Strides above the kernel's size, tails behind the last window, and phases that start beyond the input.
  check_each_candidate({{{11, 1, 2}, {13, 2, 3}}}, DType::f16);
  check_each_candidate({{{14, 3, 4}, {12, 5, 4}}}, DType::f16);
  check_each_candidate({{{2, 5, 4, 2, 2}, {1, 3, 3, 1, 1}}}, DType::f16);
}

TEST_P(DataGrad, TakesOneAndThreeAxes) {
  check_each_candidate({.axes = {{301, 5, 3, 2, 0}}, .in_channels = 6}, DType::f16);
  check_each_candidate({.axes = {{5, 3, 2, 1, 1}, {6, 2, 1}, {7, 4, 2, 2, 1}}, .in_channels = 8}, DType::f16);
}

TEST_P(DataGrad, TakesAnyChannelCountAndAlignment) {
  const std::vector<Axis> axes = {{12, 7, 2, 3, 3}, {16, 7, 2, 3, 3}};
  check_each_candidate({.axes = axes, .in_channels = 3, .out_channels = 72}, DType::bf16);
  check_each_candidate({.axes = axes, .in_channels = 3, .out_channels = 72}, DType::f16);
  check_each_candidate({.axes = axes, .in_channels = 5, .out_channels = 67}, DType::bf16);
  check_each_candidate(
      {.axes = {{1, 1, 2}}, .out_channels = 16, .batch = 300, .gradient = Placement::misaligned},
      DType::bf16);
}

TEST_P(DataGrad, TakesDilationAndGroups) {
  check_each_candidate({{{11, 3, 2, 2, 2, 2}, {13, 3, 2, 3, 1, 3}}}, DType::f16);
  check_each_candidate({.axes = {{11, 3, 2, 1, 1}, {13, 3, 2, 1, 1}}, .groups = 2}, DType::f32);
}

// More tiles than a GPU has multiprocessors, with more steps than shared memory holds.
TEST_P(DataGrad, TakesManyTiles) {
  if (GetParam().starts_with("cpu") || default_device().info().is_software) GTEST_SKIP() << "needs a GPU";
  for (const DType dtype : {DType::bf16, DType::f16})
    check_each_candidate({.axes = {{9001, 3, 2, 1, 1}}, .in_channels = 136, .out_channels = 200, .batch = 3},
                         dtype);
}

Geometry random_geometry(Rng& rng) {
  const auto pick = [&](std::initializer_list<std::int64_t> values) {
    return values.begin()[rng.integer(0, std::ssize(values) - 1)];
  };
  const auto placement = [&] { return static_cast<Placement>(rng.integer(0, placement_count - 1)); };
  Geometry geometry{
      {}, pick({1, 3, 4, 10, 32, 40}), pick({1, 7, 8, 24, 72}), rng.integer(1, 3), placement(), placement()};
  for (const auto rank = static_cast<std::size_t>(rng.integer(1, 3)); geometry.axes.size() < rank;) {
    const Axis axis{rng.integer(1, rank == 3 ? 7 : 17),
                    rng.integer(1, 5),
                    rng.integer(1, 5),
                    rng.integer(0, 4),
                    rng.integer(0, 4),
                    pick({1, 1, 1, 2, 3})};
    if (axis.spare() >= 0) geometry.axes.push_back(axis);
  }
  return geometry;
}

void check_random_geometries(DType dtype, std::uint64_t seed) {
  Rng rng(seed);
  // The most promising are the quickest for a software device to compile.
  const std::int64_t reach = default_device().info().is_software ? 4 : 100;
  for (int round = 0; round < (compiles_kernels() ? 24 : 100); ++round) {
    const Problem problem(random_geometry(rng), dtype);
    std::vector<std::string> candidates = problem.candidates();
    std::erase_if(candidates, is_library);
    ASSERT_FALSE(candidates.empty());
    problem.check(candidates[rng.integer(0, std::min<std::int64_t>(std::ssize(candidates), reach) - 1)]);
  }
}

TEST_P(DataGrad, IsExactForRandomGeometriesInF16) { check_random_geometries(DType::f16, 2); }
TEST_P(DataGrad, IsExactForRandomGeometriesInF32) { check_random_geometries(DType::f32, 3); }

TEST_P(DataGrad, AnInfinityStaysInItsWindow) {
  const Tensor<> x = full({1, 8, 1, 1}, inf);
  const auto compute = [&] {
    return conv_transpose2d(x, ones({8, 1, 3, 3}), {}, {.stride = 2, .output_padding = 1});
  };
  EXPECT_TRUE(holds(compute(), {inf, inf, inf, 0, inf, inf, inf, 0, inf, inf, inf, 0, 0, 0, 0, 0}));
}

TEST_P(DataGrad, TakesAHugeStride) {
  const Tensor<> y = conv_transpose2d(ones({1, 1, 2, 2}), ones({1, 1, 1, 1}), {}, {.stride = 300});
  EXPECT_TRUE(holds(sum(y), {4}));
  EXPECT_TRUE(holds(y[{0, 0, 300, 300}], {1}));
}

TEST_P(DataGrad, Tf32RoundsItsFactorsToTheNearest) {
  if (!GetParam().starts_with("cuda")) GTEST_SKIP() << "only CUDA has TF32";
  // Rounded, 1 + 7 / 2^13 is 1 + 1 / 2^10. Cut short, it would be 1.
  const Tensor<> x = full({1, 32, 8, 8}, 1 + 0x7p-13);
  const Tensor<> weight = full({32, 32, 2, 2}, 1 + 0x7p-13);
  const auto compute = [&] { return conv_transpose2d(x, weight, {}, {.stride = 2}); };
  set_tf32(true);
  for (const std::string& candidate : candidates_for(op, compute)) {
    if (is_library(candidate)) continue;
    const Forced forced(op, candidate);
    EXPECT_TRUE(is_near(Array::of(compute()), Array::filled({1, 32, 16, 16}, 32 * (1 + 0x7p-12)), 3e-4))
        << candidate;
  }
  set_tf32(false);
}

}  // namespace
}  // namespace kiln::test
