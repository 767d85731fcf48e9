// The CPU's loops that only move elements, against the same results made of simpler ops.
#include <functional>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(CpuMoves, (std::vector<std::string>{"cpu", "cpu-nofusion"}));

/// Small whole numbers whose axes lie in memory in this order.
T stored_as(const Shape& shape, const std::vector<std::int64_t>& order, DType dtype = DType::f32) {
  Shape stored;
  std::vector<std::int64_t> back(order.size());
  for (const std::int64_t axis : order) {
    back[axis] = stored.rank();
    stored.push_back(shape[static_cast<int>(axis)]);
  }
  return tensor((randint(9, stored) + 1).to_vector<int>(), stored).to(dtype).permute(back);
}

void expect_same(const T& given, const std::function<T(const T&)>& compute,
                 const std::function<T(const T&)>& reference) {
  sync(default_device());
  const T x = is_floating(given.dtype()) ? given.require_grad() : given;
  const T got = compute(x);
  const T want = reference(x);
  if (is_floating(x.dtype())) {
    const T weights = (randint(3, got.shape()) - 1).to(x.dtype());
    sync(default_device());
    EXPECT_TRUE(agrees(got.backward(weights)[x], want.backward(weights)[x]));
  }
  EXPECT_TRUE(agrees(got, want));
}

TEST_P(CpuMoves, SeveralAxesArePaddedAsOneAfterTheOther) {
  using enum PadMode;
  const std::vector<T> inputs{stored_as({3, 5, 70, 90}, {0, 1, 2, 3}),
                              stored_as({2, 3, 9, 5}, {0, 2, 3, 1}, DType::bf16),
                              stored_as({3, 5, 6}, {2, 0, 1}, DType::f64),
                              stored_as({3, 400, 1000}, {0, 1, 2}, DType::u8).slice(2, 1, 999, 2),
                              stored_as({3, 1, 5}, {0, 1, 2}, DType::i64).expand({3, 6, 5}),
                              stored_as({3, 5, 5}, {0, 1, 2}, DType::boolean)};
  for (const T& input : inputs) {
    for (const PadOptions options : {PadOptions{}, {constant, 3.5}, {reflect}, {replicate}, {circular}}) {
      SCOPED_TRACE(to_string(input.shape()) + " in mode " + std::to_string(static_cast<int>(options.mode)));
      expect_same(
          input, [&](const T& x) { return pad(x, {4, 1, 0, 3}, options); },
          [&](const T& x) { return pad(pad(x, {4, 1}, options), {0, 0, 0, 3}, options); });
      expect_same(
          input, [&](const T& x) { return pad(x, {0, 0, 4, 4, 2, 1}, options); },
          [&](const T& x) { return pad(pad(x, {0, 0, 4, 4}, options), {0, 0, 0, 0, 2, 1}, options); });
    }
  }
  EXPECT_TRUE(mentions(error_from([] { static_cast<void>(pad(ones({4, 4}), {4, 0, 1, 1}, {reflect})); }),
                       "too short"));
  const auto pad_bytes = [&] { static_cast<void>(pad(inputs[3], {1, 1, 1, 1}, {.value = -1})); };
  EXPECT_TRUE(mentions(error_from(pad_bytes), "pad: -1 does not fit in u8"));
}

TEST_P(CpuMoves, PaddingAndTrianglesGoThroughTransforms) {
  const auto f = [](const T& x) { return triu(pad(x, {1, 2, 2, 1}, {.value = 5}), 1); };
  const T x = stored_as({2, 130, 130}, {0, 1, 2});
  EXPECT_TRUE(agrees(vmap(f)(x), f(x)));
  EXPECT_TRUE(agrees(jvp(f, x, 2 * x).second, triu(pad(2 * x, {1, 2, 2, 1}), 1)));
}

TEST_P(CpuMoves, LargeTrianglesAreAsTheirMasks) {
  for (const T& input : {stored_as({3, 130, 700}, {0, 1, 2}), stored_as({300, 129}, {1, 0}, DType::bf16),
                         stored_as({2, 140, 150}, {1, 2, 0}, DType::i64)}) {
    const T distance = arange(input.size(-1)) - arange(input.size(-2)).unsqueeze(1);
    for (const int diagonal : {-1000, -7, 0, 1, 128, 1000}) {
      expect_same(
          input, [&](const T& x) { return tril(x, diagonal); },
          [&](const T& x) { return where(distance <= diagonal, x, 0); });
      expect_same(
          input, [&](const T& x) { return triu(x, diagonal); },
          [&](const T& x) { return where(distance >= diagonal, x, 0); });
    }
  }
}

TEST_P(CpuMoves, FlipsAndCastsReadAcrossLayouts) {
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::u8}) {
    const T rows = stored_as({150, 70}, {0, 1}, dtype);
    const T columns = stored_as({150, 70}, {1, 0}, dtype);
    const T copied = tensor(columns.to_vector<double>(), columns.shape());
    EXPECT_TRUE(agrees(rows.to(DType::f64) + columns, rows.to(DType::f64) + copied));
    for (const int axis : {0, 1}) {
      const T backwards = arange(rows.size(axis) - 1, -1, -1);
      const T want = index_select(copied, axis, backwards).to(dtype);
      sync(default_device());
      EXPECT_TRUE(agrees(rows + flip(columns, axis), rows + want));
      expect_same(
          rows, [&](const T& x) { return columns + flip(x, axis); },
          [&](const T& x) { return copied.to(dtype) + index_select(x, axis, backwards); });
    }
  }
}

TEST_P(CpuMoves, SkinnyHalfProductsConvertAsTheyGo) {
  const auto expect = [](const T& a, const T& b) {
    sync(default_device());
    EXPECT_TRUE(agrees(matmul(a, b), matmul(a.to(DType::f32), b.to(DType::f32)).to(a.dtype())));
  };
  for (const DType dtype : {DType::bf16, DType::f16}) {
    expect(stored_as({30001, 3}, {0, 1}, dtype), stored_as({3, 5}, {1, 0}, dtype));
    expect(stored_as({3001, 7}, {1, 0}, dtype), stored_as({7, 2}, {0, 1}, dtype));
    expect(stored_as({2, 1500, 3, 4}, {0, 1, 2, 3}, dtype), stored_as({1500, 4, 2}, {0, 1, 2}, dtype));
    expect(stored_as({33, 1}, {0, 1}, dtype), stored_as({1, 900}, {0, 1}, dtype));
    expect(stored_as({16, 3000}, {1, 0}, dtype), stored_as({3000, 16}, {1, 0}, dtype));
  }
}

}  // namespace
}  // namespace kiln::test
