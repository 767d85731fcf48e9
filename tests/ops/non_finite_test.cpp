// An infinity must reach the results that depend on it, and no others.
#include <functional>
#include <set>

#include "../../examples/bdh/model.hpp"
#include "runtime/run/op.hpp"
#include "runtime/stack.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/tuning.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(NonFinite, main_device_names());

using T = Tensor<>;
using enum DType;

/// An op that is linear in its input with coefficients that are not negative, and an input with infinities.
class Spread {
 public:
  using Op = std::function<T(const T&)>;

  Spread(Op op, const Shape& shape, const std::vector<Index>& infinite) : op_(std::move(op)) {
    input_ = rounded(Rng(1).array(shape, 1, 3), i32);
    Array marks = Array::filled(shape);
    for (const Index& index : infinite) marks[index] = 1;
    const DeviceGuard on_cpu{Device("cpu-nofusion")};
    want_ = Array::of(where(op_(to_tensor(marks, f64)) > 0, inf, op_(to_tensor(input_, f64))));
    for (const Index& index : infinite) input_[index] = inf;
  }

  T run(DType dtype) const { return op_(to_tensor(input_, dtype)); }
  testing::AssertionResult is_confined(DType dtype) const {
    return is_near(Array::of(run(dtype)), want_, tolerance(dtype));
  }

  /// With the first candidate of each family, such as "folded/tiles". cuDNN's own engines promise nothing.
  void expect_confined_by_each(TunedOp tuned, DType dtype) const {
    if (!default_device().name().starts_with("cuda")) {
      EXPECT_TRUE(is_confined(dtype)) << dtype;
    }
    // These devices never ask the tuner.
    if (default_device().name().starts_with("general")) return;
    std::set<std::string> families{"cudnn"};
    for (const std::string& name : candidates_for(tuned, [&] { return run(dtype); })) {
      if (!families.insert(name.substr(0, name.rfind('/'))).second) continue;
      const Forced forced(tuned, name);
      EXPECT_TRUE(is_confined(dtype)) << name << " in " << dtype;
    }
  }

 private:
  Op op_;
  Array input_;
  Array want_;
};

/// Ones and twos on the device of `like`, in its dtype.
T weights_like(const T& like, const Shape& shape) {
  return to_tensor(rounded(Rng(2).array(shape, 1, 3), i32), like.dtype());
}

TEST_P(NonFinite, StaysInTheWindowsOfADataGradient) {
  const Spread image(
      [](const T& y) {
        return conv_transpose2d(y, weights_like(y, {8, 3, 3, 5}), {}, {.stride = 2, .padding = 1});
      },
      {2, 8, 9, 7}, {{0, 3, 4, 2}, {1, 7, 0, 6}, {1, 0, 8, 0}});
  for (const DType dtype : {f32, f16}) image.expect_confined_by_each(TunedOp::conv_data_grad, dtype);
  // So long a sum is cut into parts.
  const Spread dilated(
      [](const T& y) {
        return conv_transpose1d(y, weights_like(y, {520, 2, 4}), {}, {.stride = 3, .dilation = 2});
      },
      {1, 520, 12}, {{0, 519, 5}});
  dilated.expect_confined_by_each(TunedOp::conv_data_grad, f32);
}

TEST_P(NonFinite, StaysInTheWindowsOfAConvolution) {
  const Spread stem(
      [](const T& x) { return conv2d(x, weights_like(x, {8, 3, 5, 3}), {}, {.stride = 2, .padding = 1}); },
      {2, 3, 16, 14}, {{0, 1, 6, 6}, {1, 2, 15, 0}, {1, 0, 2, 13}});
  for (const DType dtype : {f32, f16}) stem.expect_confined_by_each(TunedOp::conv, dtype);
  const Spread plain(
      [](const T& x) { return conv2d(x, weights_like(x, {32, 32, 3, 3}), {}, {.padding = 1}); },
      {1, 32, 12, 12}, {{0, 31, 5, 6}});
  plain.expect_confined_by_each(TunedOp::conv, f32);
}

TEST_P(NonFinite, StaysInTheTapsOfAWeightGradient) {
  const Spread stem(
      [](const T& x) {
        const T weight = weights_like(x, {8, 3, 3, 3}).require_grad();
        const T y = conv2d(x, weight, {}, {.stride = 2});
        return y.backward(ones_like(y))[weight];
      },
      {2, 3, 8, 9}, {{0, 1, 3, 4}, {1, 2, 7, 0}});
  EXPECT_TRUE(stem.is_confined(f32));
  for (const DType dtype : {f32, f16}) stem.expect_confined_by_each(TunedOp::conv_weight_grad, dtype);
}

TEST_P(NonFinite, StaysInItsRowOrColumnOfAProduct) {
  const Spread left([](const T& a) { return matmul(a, weights_like(a, {37, 19})); }, {2, 21, 37},
                    {{0, 20, 36}, {1, 0, 0}});
  const Spread right([](const T& b) { return matmul(weights_like(b, {21, 37}), b); }, {37, 19},
                     {{36, 18}, {0, 3}});
  for (const DType dtype : {f32, f16}) {
    left.expect_confined_by_each(TunedOp::matmul, dtype);
    right.expect_confined_by_each(TunedOp::matmul, dtype);
  }
}

TEST_P(NonFinite, StaysNearbyInResamplingAndScans) {
  using enum Interpolation;
  const std::vector<Spread::Op> ops{
      [](const T& x) { return interpolate(x, {.size = {9, 11}, .mode = bilinear, .align_corners = true}); },
      [](const T& x) { return interpolate(x, {.size = {3, 4}, .mode = area}); },
      [](const T& x) { return avg_pool2d(x, 3, {.stride = 2, .padding = 1}); },
      [](const T& x) { return pad(x, {1, 2, 2, 1}, {.mode = PadMode::reflect}); },
      [](const T& x) { return cumsum(tril(x), 3); }};
  for (std::size_t i = 0; i < ops.size(); ++i)
    EXPECT_TRUE(Spread(ops[i], {1, 2, 5, 6}, {{0, 0, 0, 0}, {0, 1, 3, 2}}).is_confined(f32)) << "op " << i;
}

TEST_P(NonFinite, StaysInItsHeadAndFeatureInAttention) {
  const Spread values(
      [](const T& value) {
        const T query = weights_like(value, {2, 2, 5, 12}) / 8;
        return scaled_dot_product_attention(query, weights_like(value, {2, 2, 19, 12}) / 8, value);
      },
      {2, 2, 19, 12}, {{0, 1, 0, 0}, {1, 0, 18, 11}});
  for (const DType dtype : {f32, f16}) EXPECT_TRUE(values.is_confined(dtype)) << dtype;
}

TEST_P(NonFinite, AKeyThatIsMaskedHasNoEffect) {
  for (const DType dtype : {f32, f16}) {
    const T x = to_tensor(Rng(3).array({1, 2, 9, 16}), dtype);
    const T key = slice_scatter(x, nan, {0, {}, 8});
    const T first = x.slice(2, 0, 8);
    const T causal = scaled_dot_product_attention(x, key, x, {.is_causal = true});
    EXPECT_TRUE(agrees(causal.slice(2, 0, 8),
                       scaled_dot_product_attention(first, first, first, {.is_causal = true}),
                       tolerance(dtype)));
    EXPECT_TRUE(agrees(scaled_dot_product_attention(x, key, x, {.attn_mask = arange(9) < 8}),
                       scaled_dot_product_attention(x, first, first), tolerance(dtype)));
  }
}

TEST_P(NonFinite, TheGradientOfAFactorIsTheProductOfTheOthers) {
  const T x = tensor({{2.0, inf, 3.0}, {2.0, nan, 3.0}}).require_grad();
  EXPECT_TRUE(holds(sum(prod(x, 1)).backward()[x], {inf, 6, inf, nan, 6, nan}));
  EXPECT_TRUE(holds(sum(cumprod(x, 1)).backward()[x], {inf, 8, inf, nan, 8, nan}));
}

TEST_P(NonFinite, SpoiledPixelsAreComputedAgain) {
  namespace runtime = detail::runtime;
  const T x = tensor({{{1.0, 2.0, 3.0, inf}}});
  const T weight = tensor({{{1.0, 1.0}}, {{2.0, 1.0}}});
  const T result = tensor({{{-1.0, nan, nan}, {-2.0, nan, nan}}});
  const auto array_of = [](const T& tensor) { return runtime::unwrap_array(detail::erase(tensor)).share(); };
  const ops::Conv conv{{1, {{{.input = 4, .output = 3, .size = 2}}}}};
  runtime::redo_spoiled_pixels(runtime::engine_below("test", detail::erase(x).executor()), conv,
                               std::array{array_of(x), array_of(weight)}, *array_of(result));
  EXPECT_TRUE(holds(result, {-1, 5, inf, -2, 7, inf}));
}

/// A recurrence of positive numbers, one of which is replaced. The op's results that are finite in the loop
/// must be equal to those, and the others must not be finite.
class Outlier {
 public:
  /// Input 3 is the gradient of the output.
  Outlier(std::int64_t steps, bool has_decay, int input, std::int64_t step, double value)
      : has_decay_(has_decay) {
    Rng rng(steps);
    for (const std::int64_t features : {3, 3, 5, 5})
      inputs_.push_back(rounded(rng.array({1, 2, steps, features}, 0.1, 0.5), bf16));
    inputs_[input][{0, 1, step, 1}] = value;
    const DeviceGuard on_cpu{Device("cpu-nofusion")};
    want_ = results(bdh::looped_recurrence, f64);
  }

  void expect_confined(DType dtype) const {
    const std::vector<Array> got = results(linear_recurrence<Default>, dtype);
    for (std::size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(is_near(got[i], want_[i], tolerance(dtype))) << "result " << i << " in " << dtype;
  }

 private:
  /// The output, and the gradients of the query, the key and the value, with NaN for infinity.
  std::vector<Array> results(const auto& recurrence, DType dtype) const {
    std::vector<T> x;
    x.reserve(3);
    for (int i = 0; i < 3; ++i) x.push_back(to_tensor(inputs_[i], dtype).require_grad());
    const T decay = has_decay_ ? tensor({0.9, 0.999}, {.dtype = detail::compute_type(dtype)}) : T();
    const T output = recurrence(x[0], x[1], x[2], T(), decay).output;
    const Gradients gradients = output.backward(to_tensor(inputs_[3], dtype));
    std::vector<Array> all;
    for (const T& result : {output.detach(), gradients[x[0]], gradients[x[1]], gradients[x[2]]})
      all.push_back(Array::of(where(isfinite(result), result, nan)));
    return all;
  }

  bool has_decay_;
  std::vector<Array> inputs_;
  std::vector<Array> want_;
};

TEST_P(NonFinite, SparesTheOtherStepsOfAShortRecurrence) {
  for (const std::int64_t steps : {6, 27}) {
    for (int input = 0; input < 4; ++input) {
      SCOPED_TRACE(testing::Message() << steps << " steps, input " << input);
      Outlier(steps, steps == 6, input, 3, input % 2 == 0 ? inf : nan).expect_confined(f32);
    }
  }
}

TEST_P(NonFinite, SparesTheOtherStepsWithEachCandidateOfARecurrence) {
  const T sample = ones({1, 2, 300, 3}, {.dtype = bf16});
  const std::vector<std::string> names = candidates_for(
      TunedOp::linear_recurrence, [&] { return linear_recurrence(sample, sample, sample).output; });
  for (int input = 0; input < 4; ++input) {
    const Outlier outlier(300, input != 1, input, input < 2 ? 70 : 281, inf);
    for (const std::string& name : names) {
      if (compiles_kernels() && name != "chunks/32" && name != "chunks/512" && !name.starts_with("tiles"))
        continue;
      SCOPED_TRACE(testing::Message() << name << ", input " << input);
      const Forced forced(TunedOp::linear_recurrence, name);
      outlier.expect_confined(name.starts_with("tiles") ? bf16 : f32);
    }
  }
}

TEST_P(NonFinite, AMaskedScoreMayOverflow) {
  // Only the last step's score with itself is too large for f16.
  for (const int steps : {4, 40}) {
    const T x = slice_scatter(full({1, 1, steps, 1}, 0.25, {.dtype = f16}), 512, {0, 0, -1});
    const T output = linear_recurrence(x, x, ones_like(x), {}, ones({1})).output;
    EXPECT_TRUE(holds(output[{0, 0, Slice{-2}, 0}], {(steps - 2) / 16.0, (steps - 1) * 128.0}));
  }
}

TEST_P(NonFinite, IsFoundInAReplay) {
  const auto both = [](const T& x) {
    const T steps = x.reshape({1, 1, 48, 1});
    const T ones = ones_like(steps);
    return std::pair(linear_recurrence(ones, ones, steps).output,
                     conv_transpose1d(x.reshape({1, 1, 48}), ones_like(x).slice(0, 0, 3).reshape({1, 1, 3}),
                                      {}, {.stride = 2}));
  };
  auto captured = capture(both);
  for (int call = 0; call < 3; ++call) captured(ones({48}));
  const auto [steps, pixels] = captured(slice_scatter(ones({48}), inf, {40}));
  EXPECT_TRUE(holds(steps.flatten().slice(0, 39, 42), {39, 40, inf}));
  EXPECT_TRUE(holds(pixels.flatten().slice(0, 78, 85), {2, 1, inf, inf, inf, 1, 2}));
}

TEST_P(NonFinite, ATriangularProductIsExact) {
  const T value = tensor({{1.0}, {inf}, {2.0}});
  const auto product = [&](const T& weights, bool is_upper) {
    using Triangle = ops::Matmul::Triangle;
    const ops::Matmul op{.triangle = is_upper ? Triangle::upper : Triangle::lower};
    return detail::typed<Default>(detail::run(op, detail::erase(weights), detail::erase(value)));
  };
  EXPECT_TRUE(holds(product(tril(full({3, 3}, 3.0), -1), false), {0, 3, inf}));
  EXPECT_TRUE(holds(product(triu(full({3, 3}, 3.0), 1), true), {inf, 6, 0}));
}

}  // namespace
}  // namespace kiln::test
