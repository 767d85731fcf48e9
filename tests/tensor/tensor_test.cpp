#include <span>
#include <sstream>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Tensors);

using T = Tensor<>;
using enum DType;

TEST_P(Tensors, LiteralsGiveF32I64AndBool) {
  EXPECT_EQ(tensor(1.5).dtype(), f32);
  EXPECT_EQ(tensor({1, 2}).dtype(), i64);
  EXPECT_EQ(tensor({true, false}).dtype(), boolean);
  EXPECT_EQ(tensor(1).shape(), Shape());
  EXPECT_EQ(tensor({1}).shape(), Shape(1));
  EXPECT_EQ(tensor({{{{1, 2, 3}}, {{4, 5, 6}}}}).shape(), Shape(1, 2, 1, 3));
  EXPECT_EQ(tensor(0.1, {.dtype = f64}).item<double>(), 0.1);
  EXPECT_EQ(tensor(1).device(), device());
}

TEST_P(Tensors, HostArraysKeepTheirTypeAndAreCopied) {
  std::vector<std::int16_t> values{1, -2, 3, 4};
  const T x = tensor(std::span(values), {2, 2});
  values[0] = 9;
  EXPECT_EQ(x.dtype(), i16);
  EXPECT_TRUE(holds(x, {1, -2, 3, 4}));
  EXPECT_EQ(tensor(std::vector<double>{1}).dtype(), f64);
  EXPECT_EQ(tensor(std::vector<float>()).shape(), Shape(0));
  const std::vector<bool> flags{true, false, true};
  EXPECT_EQ(tensor(flags).dtype(), boolean);
  EXPECT_EQ(tensor(flags).to_vector<bool>(), flags);
}

TEST_P(Tensors, FullZerosAndOnes) {
  for (const DType dtype : all_dtypes) {
    const T x = full({3}, 2.7, {.dtype = dtype});
    EXPECT_EQ(x.dtype(), dtype);
    EXPECT_TRUE(holds(x, std::vector(3, rounded(2.7, dtype)))) << dtype;
  }
  EXPECT_TRUE(holds(zeros({3}), {0, 0, 0}));
  EXPECT_TRUE(holds(ones({}), {1}));
  EXPECT_TRUE(holds(full({1}, -inf), {-inf}));
  EXPECT_EQ(full({1}, 2).dtype(), i64);
}

TEST_P(Tensors, Arange) {
  EXPECT_TRUE(holds(arange(3), {0, 1, 2}));
  EXPECT_TRUE(holds(arange(5, -2, -3), {5, 2, -1}));
  EXPECT_TRUE(holds(arange(1, 2, 0.25), {1, 1.25, 1.5, 1.75}));
  EXPECT_TRUE(holds(arange(2, 2), {}));
  EXPECT_EQ(arange(3).dtype(), i64);
  EXPECT_EQ(arange(3.0).dtype(), f32);
  EXPECT_EQ(arange(3, {.dtype = f16}).dtype(), f16);
  constexpr std::int64_t large = std::int64_t{1} << 60;
  EXPECT_EQ(arange(large, large + 3, 2).to_vector<std::int64_t>(), (std::vector{large, large + 2}));
}

TEST_P(Tensors, OperandsPromoteAsInPyTorch) {
  const auto vector = [](DType dtype) { return to_tensor(Array::filled({0}), dtype); };
  const auto scalar = [](DType dtype) { return tensor(1, {.dtype = dtype}); };
  for (const DType a : all_dtypes) {
    for (const DType b : all_dtypes) EXPECT_EQ((vector(a) * vector(b)).dtype(), promote_types(a, b));
  }
  // Numbers and tensors without axes count only if they are of a higher category.
  EXPECT_EQ((vector(f16) * 2.5).dtype(), f16);
  EXPECT_EQ((vector(u8) * 2).dtype(), u8);
  EXPECT_EQ((vector(i64) * 2.5).dtype(), f32);
  EXPECT_EQ((vector(boolean) * 2).dtype(), i64);
  EXPECT_EQ((vector(boolean) * true).dtype(), boolean);
  EXPECT_EQ((vector(f16) * scalar(f64)).dtype(), f16);
  EXPECT_EQ((vector(i8) * scalar(i64)).dtype(), i8);
  EXPECT_EQ((vector(i64) * scalar(f16)).dtype(), f16);
  EXPECT_EQ((scalar(f16) * scalar(f64)).dtype(), f64);
  EXPECT_EQ((vector(i64) / vector(i64)).dtype(), f32);
  EXPECT_EQ(where(vector(boolean), 1, 2).dtype(), i64);
  EXPECT_EQ(where(vector(boolean), 1, 2.0).dtype(), f32);
}

TEST_P(Tensors, MixedOperandsAreConvertedBeforeTheOp) {
  EXPECT_TRUE(holds(tensor({200}, {.dtype = u8}) + tensor({100}, {.dtype = i8}), {300}));
  EXPECT_TRUE(holds(tensor({2049}) - tensor({2048}, {.dtype = f16}), {0}));
  EXPECT_TRUE(holds(tensor({1, 2}) < tensor({1.5, 1.5}), {1, 0}));
}

TEST_P(Tensors, AFactorWithoutAxesIsNotRoundedToAHalfType) {
  const T x = tensor({0x1p-10, 0x1p15}, {f16}).require_grad();
  const T scale = tensor(0x1p17).require_grad();
  EXPECT_EQ((x * scale).dtype(), f16);
  EXPECT_TRUE(holds(scale * x, {0x1p7, inf}));
  EXPECT_TRUE(holds(x / tensor(1 << 17), {0, 0.25}));
  const Gradients gradients = (x * scale).backward(tensor({0x1p-3, 4.0}));
  EXPECT_TRUE(holds(gradients[x], {0x1p14, inf}));
  EXPECT_TRUE(holds_about(gradients[scale], {0x1p17}));
}

TEST_P(Tensors, NothingChangesATensorThroughAnother) {
  T x = tensor({{1.0, 2.0}, {3.0, 4.0}});
  const T copy = x;
  T row = x.select(0, 0);
  x += x.transpose(0, 1);
  row *= 10;
  EXPECT_TRUE(holds(x, {2, 5, 5, 8}));
  EXPECT_TRUE(holds(row, {10, 20}));
  EXPECT_TRUE(holds(copy, {1, 2, 3, 4}));
}

TEST_P(Tensors, TheLastReferenceToABroadcastIsNotWrittenOver) {
  const auto repeated = [] { return tensor({1.0, 2.0}).expand({2, 2}); };
  T x = repeated();
  EXPECT_TRUE(holds(std::move(x) + tensor({{10.0}, {20.0}}), {11, 12, 21, 22}));
  x = repeated();
  EXPECT_TRUE(holds(slice_scatter(std::move(x), tensor({{0.0, 0.0}}), 0, 0, 1), {0, 0, 1, 2}));
}

TEST_P(Tensors, AssignmentKeepsTheDtypeAndAFailedOneTheValue) {
  T x = tensor({1, 2}, {.dtype = f16});
  x -= tensor({0.5, 0.5}, {.dtype = f64});
  x /= 2;
  EXPECT_EQ(x.dtype(), f16);
  EXPECT_ERROR("does not broadcast", x += ones({2, 2}));
  EXPECT_TRUE(holds(x, {0.25, 0.75}));
}

TEST_P(Tensors, ACellIsAReferenceAndItsValueASnapshot) {
  const Cell<> cell(tensor({1.0}));
  const Cell<> same = cell;  // NOLINT(performance-unnecessary-copy-initialization): the copy is under test.
  const T before = cell.value();
  same.set(tensor({2, 3}));
  EXPECT_TRUE(holds(cell.value(), {2, 3}));
  EXPECT_TRUE(holds(before, {1}));
  EXPECT_TRUE(cell == same);
  EXPECT_FALSE(cell == Cell<>(cell.value()));
}

/// The text without its device, which is checked to be there.
std::string printed(const T& x) {
  std::string text = (std::ostringstream() << x).str();
  const std::string suffix = ", device=" + x.device().name();
  return text.erase(text.find(suffix), suffix.size());
}

TEST_P(Tensors, Print) {
  EXPECT_EQ(printed(tensor({{1, 20}, {-3, 4}})), "tensor([[ 1, 20],\n        [-3,  4]], dtype=i64)");
  EXPECT_EQ(printed(tensor(2.0).require_grad()), "tensor(2., dtype=f32, requires_grad)");
  EXPECT_EQ(printed(tensor({0.5, nan, -inf})), "tensor([0.5000,    nan,   -inf], dtype=f32)");
  EXPECT_EQ(printed(tensor({1e-6, 1.0})), "tensor([1.0000e-06, 1.0000e+00], dtype=f32)");
  EXPECT_EQ(printed(tensor({true, false})), "tensor([ true, false], dtype=bool)");
  EXPECT_EQ(printed(zeros({2, 0})), "tensor([], shape=[2, 0], dtype=f32)");
  EXPECT_EQ(printed(arange(1001)),
            "tensor([   0,    1,    2, ...,  998,  999, 1000], shape=[1001], dtype=i64)");
  EXPECT_EQ(printed(arange(2).reshape({2, 1, 1})), "tensor([[[0]],\n\n        [[1]]], dtype=i64)");
  EXPECT_EQ(to_string(T()), "tensor(undefined)");
}

}  // namespace
}  // namespace kiln::test
