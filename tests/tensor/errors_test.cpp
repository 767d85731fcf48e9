#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(BadArguments);

using T = Tensor<>;
using enum DType;

T make(const Shape& shape, DType dtype = f32) { return to_tensor(Array::filled(shape), dtype); }
T matrix() { return make({2, 3}); }
T images() { return make({1, 4, 5, 5}); }
T filters() { return make({6, 4, 3, 3}); }

constexpr std::int64_t huge = std::int64_t{1} << 40;

struct Mistake {
  const char* message;
  T (*call)();
};

void expect_refused(std::initializer_list<Mistake> mistakes) {
  for (const Mistake& mistake : mistakes) EXPECT_ERROR(mistake.message, mistake.call());
  EXPECT_TRUE(holds(tensor({1.0, 2.0}) + 1, {2, 3})) << "the device must still work";
}

TEST_P(BadArguments, Creation) {
  expect_refused({
      {"full: sizes must not be negative, got [2, -1]", [] { return zeros({2, -1}); }},
      {"overflows 64 bits", [] { return ones({huge, huge}); }},
      {"at most 8 axes", [] { return ones({1, 1, 1, 1, 1, 1, 1, 1, 1}); }},
      {"full: 300 does not fit in u8", [] { return full({1}, 300, {u8}); }},
      {"full: nan does not fit in i32", [] { return full({1}, nan, {i32}); }},
      {"full: unknown dtype 99", [] { return ones({1}, {static_cast<DType>(99)}); }},
      {"tensor: shape [2, 2] needs 4 values, got 3", [] { return tensor(std::vector<float>(3), {2, 2}); }},
      {"tensor: lists at one depth must be equally long", [] { return tensor({{1, 2}, {3}}); }},
      {"arange: cannot count from 0 to 5 in steps of 0", [] { return arange(0, 5, 0); }},
      {"arange: cannot count from 5 to 0 in steps of 1", [] { return arange(5, 0); }},
      {"arange: cannot count from 0 to inf", [] { return arange(inf); }},
      {"arange: not defined for bool", [] { return arange(2, {.dtype = boolean}); }},
      {"randn: expected a floating dtype, got i32", [] { return randn({2}, {i32}); }},
      {"rand: sizes must not be negative", [] { return rand({-2}); }},
  });
}

TEST_P(BadArguments, Elementwise) {
  expect_refused({
      {"add: shapes do not broadcast: [2, 3] and [2]", [] { return matrix() + make({2}); }},
      {"sub: not defined for bool", [] { return make({1}, boolean) - make({1}, boolean); }},
      {"neg: not defined for bool", [] { return -make({1}, boolean); }},
      {"bitwise_and: not defined for f32", [] { return matrix() & matrix(); }},
      {"where: expected a bool condition, got f32", [] { return where(matrix(), 1, 0); }},
      {"mul: the size of a f32 tensor",
       [] { return make({1}).expand({huge, 1}) * make({1}).expand({huge}); }},
      {"cast: unknown dtype 99", [] { return matrix().to(static_cast<DType>(99)); }},
      {"undefined", [] { return matrix() + T(); }},
      {"undefined", [] { return exp(T()); }},
  });
  T counts = make({2}, i32);
  EXPECT_ERROR("div: a f32 result cannot be assigned to a i32 tensor", counts /= 2);
  EXPECT_ERROR("item: expected a tensor with one element, got shape [2]", counts.item<int>());
}

TEST_P(BadArguments, Views) {
  expect_refused({
      {"reshape: cannot make [4] of [2, 3]", [] { return matrix().reshape({4}); }},
      {"reshape: cannot make [4, -1] of [2, 3]", [] { return matrix().reshape({4, -1}); }},
      {"reshape: cannot make [0, -1] of [0]", [] { return make({0}).reshape({0, -1}); }},
      {"reshape: only one size may be -1", [] { return matrix().reshape({-1, -1}); }},
      {"reshape: sizes must not be negative", [] { return matrix().reshape({-2, -3}); }},
      {"flatten: start_dim 1 comes after end_dim 0", [] { return matrix().flatten(1, 0); }},
      {"unsqueeze: axis 3 is out of range for shape [2, 3]", [] { return matrix().unsqueeze(3); }},
      {"squeeze: axis -3 is out of range", [] { return matrix().squeeze(-3); }},
      {"permute: expected 2 axes", [] { return matrix().permute({0}); }},
      {"permute: axis 1 appears twice", [] { return matrix().permute({1, -1}); }},
      {"transpose: axis 2 is out of range", [] { return matrix().transpose(0, 2); }},
      {"expand: [2, 3] does not broadcast to [4, 3]", [] { return matrix().expand({4, 3}); }},
      {"expand: sizes must not be negative", [] { return matrix().expand({-1, 2, 3}); }},
      {"slice: expected a positive step, got 0", [] { return matrix().slice(0, 0, 1, 0); }},
      {"slice: axis 0 is out of range for a tensor without axes", [] { return make({}).slice(0); }},
      {"select: index -4 is out of range for axis 1 of [2, 3]", [] { return matrix().select(1, -4); }},
  });
  EXPECT_ERROR("size: axis 2 is out of range", matrix().size(2));
}

TEST_P(BadArguments, ReductionsAndProducts) {
  expect_refused({
      {"sum: axis 2 is out of range for shape [2, 3]: expected -2 to 1", [] { return sum(matrix(), 2); }},
      {"mean: axis 0 appears twice", [] { return mean(matrix(), {0, -2}); }},
      {"mean: expected a floating dtype, got i64", [] { return mean(make({2}, i64)); }},
      {"amax: cannot reduce an empty axis of [0, 2]", [] { return amax(make({0, 2}), 0); }},
      {"argmin: cannot reduce an empty axis", [] { return argmin(make({0})); }},
      {"any: axis 5 is out of range", [] { return any(matrix(), 5); }},
      {"matmul: inner sizes differ: [2, 3] and [2, 3]", [] { return matmul(matrix(), matrix()); }},
      {"matmul: both tensors need an axis", [] { return matmul(make({}), matrix()); }},
      {"matmul: batch sizes do not broadcast", [] { return matmul(make({2, 1, 1}), make({3, 1, 1})); }},
      {"matmul: dtypes differ: f32 and f64", [] { return matmul(matrix(), make({3}, f64)); }},
      {"matmul: not defined for bool", [] { return matmul(make({2}, boolean), make({2}, boolean)); }},
      {"linear: expected an input [..., in]", [] { return linear(matrix(), make({3, 2})); }},
      {"linear: the input is f32 but the weight is f16", [] { return linear(matrix(), make({2, 3}, f16)); }},
      {"linear: expected a f32 bias of shape [2]", [] { return linear(matrix(), matrix(), make({3})); }},
  });
}

TEST_P(BadArguments, Indexing) {
  expect_refused({
      {"cat: expected at least one tensor", [] { return cat(std::vector<T>()); }},
      {"cat: shapes may differ only along axis 0", [] { return cat({matrix(), make({2, 2})}); }},
      {"cat: shapes may differ only along axis 1", [] { return cat({matrix(), make({2})}, 1); }},
      {"cat: axis 0 is out of range for a tensor without axes", [] { return cat({make({})}); }},
      {"stack: shapes differ: [2, 3] and [3]", [] { return stack({matrix(), make({3})}); }},
      {"slice_scatter: expected a source of shape [1, 3]",
       [] { return slice_scatter(matrix(), matrix(), 0, 1); }},
      {"gather: expected an i64 or i32 index, got f32", [] { return gather(matrix(), 0, matrix()); }},
      {"gather: an index of shape [1, 4] does not fit",
       [] { return gather(matrix(), 0, make({1, 4}, i64)); }},
      {"gather: cannot index the empty axis 0", [] { return gather(make({0}), 0, make({1}, i64)); }},
      {"index_select: expected an index with at most one axis",
       [] { return index_select(matrix(), 0, make({1, 1}, i64)); }},
      {"index_select: a tensor without axes takes one index, got 2",
       [] { return index_select(make({}), 0, make({2}, i64)); }},
      {"scatter_add: an index of shape [4] does not fit",
       [] { return scatter_add(make({3}), 0, make({4}, i64), make({3})); }},
      {"scatter_add: dtypes differ: f16 and f32",
       [] { return scatter_add(make({3}, f16), 0, make({3}, i64), make({3})); }},
  });
}

TEST_P(BadArguments, Windows) {
  expect_refused({
      {"conv2d: expected an input with 3 or 4 axes, got [2, 3]", [] { return conv2d(matrix(), filters()); }},
      {"conv2d: expected a weight with 4 axes", [] { return conv2d(images(), matrix()); }},
      {"needs 3 input channels", [] { return conv2d(images(), make({6, 3, 3, 3})); }},
      {"into 0 groups", [] { return conv2d(images(), filters(), {}, {.groups = 0}); }},
      {"one floating dtype, got f32 and f64", [] { return conv2d(images(), filters().to(f64)); }},
      {"conv2d: expected a f32 bias of shape [6]", [] { return conv2d(images(), filters(), make({4})); }},
      {"conv2d: expected a stride from 1", [] { return conv2d(images(), filters(), {}, {.stride = 0}); }},
      {"conv2d: expected a padding from 0", [] { return conv2d(images(), filters(), {}, {.padding = -1}); }},
      {"conv2d: expected one dilation or one for each of 2 axes",
       [] { return conv2d(images(), filters(), {}, {.dilation = {1, 1, 1}}); }},
      {"conv2d: same padding needs a stride of 1",
       [] { return conv2d(images(), filters(), {}, {2, Padding::same()}); }},
      {"conv2d: a window that spans 7 does not fit an axis of size 5",
       [] { return conv2d(images(), filters(), {}, {.dilation = 3}); }},
      {"conv1d: expected a kernel size from 1", [] { return conv1d(matrix(), make({1, 2, 0})); }},
      {"max_pool2d: padding [2] exceeds half", [] { return max_pool2d(images(), 3, {.padding = 2}); }},
      {"max_pool2d: a window that spans 6", [] { return max_pool2d(images(), 6); }},
      {"max_pool1d: not defined for bool", [] { return max_pool1d(make({1, 2}, boolean), 2); }},
  });
}

TEST_P(BadArguments, Losses) {
  expect_refused({
      {"softmax: expected a floating dtype, got i32", [] { return softmax(make({2}, i32), 0); }},
      {"log_softmax: axis 2 is out of range", [] { return log_softmax(matrix(), 2); }},
      {"mse_loss: shapes differ: [2, 1] and [2]", [] { return mse_loss(make({2, 1}), make({2})); }},
      {"mse_loss: expected a floating dtype", [] { return mse_loss(make({2}, i32), make({2}, i32)); }},
      {"cross_entropy: expected floating logits with at least one class",
       [] { return cross_entropy(make({2, 0}), make({2}, i64)); }},
      {"need integer classes of shape [2]", [] { return cross_entropy(matrix(), make({3}, i64)); }},
      {"got f32 of shape [2]", [] { return cross_entropy(matrix(), make({2})); }},
      {"cross_entropy: expected a weight for each of 3 classes",
       [] { return cross_entropy(matrix(), make({2}, i64), {.weight = make({2})}); }},
      {"cross_entropy: expected label smoothing from 0 to 1, got nan",
       [] { return cross_entropy(matrix(), make({2}, i64), {.label_smoothing = nan}); }},
  });
}

TEST_P(BadArguments, TensorsOnTwoDevices) {
  const T other = tensor({0}, {.device = device_named("general-noshuffle")});
  const std::string both = "on one device, got " + device().name() + " and general-noshuffle";
  EXPECT_ERROR("add: expected all tensors " + both, make({1}) + other);
  EXPECT_ERROR("cat: expected all tensors " + both, cat({make({1}, i64), other}));
  EXPECT_ERROR("gather: expected all tensors " + both, gather(make({1}), 0, other));
}

TEST_P(BadArguments, ANumberThatIsPassedOnMustFit) {
  const Tensor<> x = tensor({5}, {.dtype = DType::u8});
  EXPECT_ERROR("maximum: 300 does not fit in u8", maximum(x, 300));
  EXPECT_ERROR("minimum: -1 does not fit in u8", minimum(x, -1));
  EXPECT_ERROR("where: 300 does not fit in u8", where(x > 1, x, 300));
  static_assert(!std::is_convertible_v<bool, Axes>);
}

}  // namespace
}  // namespace kiln::test
