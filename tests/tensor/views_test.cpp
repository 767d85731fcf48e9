#include <algorithm>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Views);

using T = Tensor<>;

/// A view, and for each index of its result the index of its input.
struct View {
  std::string name;
  Shape shape;
  std::function<T(const T&)> apply;
  /// Empty for a view that keeps the row-major order.
  std::function<Index(const Index&)> source = {};

  Array reference(const Array& x) const {
    if (!source) return {shape, x.values};
    Array y = Array::filled(shape);
    for (const Index& at : Indices(shape)) y[at] = x[source(at)];
    return y;
  }
};

Shape inserted(const Shape& shape, int axis, std::int64_t size) {
  std::vector<std::int64_t> sizes(shape.begin(), shape.end());
  sizes.insert(sizes.begin() + axis, size);
  return sizes;
}

View random_permute(const Shape& shape, Rng& rng) {
  const Axes axes = rng.permutation(shape.rank());
  Shape result;
  for (const std::int64_t axis : axes) result.push_back(shape[static_cast<int>(axis)]);
  const auto source = [=](const Index& at) {
    Index index = at;
    for (int i = 0; i < axes.rank(); ++i) index[static_cast<int>(axes[i])] = at[i];
    return index;
  };
  return {"permute" + to_string(axes), result, [=](const T& x) { return x.permute(axes); }, source};
}

View random_slice(const Shape& shape, Rng& rng) {
  const int axis = rng.axis(shape.rank());
  const std::int64_t size = shape[axis];
  const std::int64_t start = rng.integer(0, size / 2);
  const std::int64_t end = rng.integer(start + 1, size + 2);
  const std::int64_t step = rng.integer(1, 3);
  const std::int64_t given_start = rng.coin() ? start : start - size;
  return {"slice" + to_string(Shape{axis, given_start, end, step}),
          with(shape, axis, (std::min(end, size) - start + step - 1) / step),
          [=](const T& x) { return x.slice(axis, given_start, end, step); },
          [=](const Index& at) { return with(at, axis, start + at[axis] * step); }};
}

View random_select(const Shape& shape, Rng& rng) {
  const int axis = rng.axis(shape.rank());
  const std::int64_t position = rng.integer(0, shape[axis] - 1);
  return {"select" + to_string(Shape{axis, position}), without_axes(shape, axis),
          [=](const T& x) { return x.select(axis - shape.rank(), position - shape[axis]); },
          [=](const Index& at) { return inserted(at, axis, position); }};
}

View random_expand(const Shape& shape, Rng& rng) {
  const int axis = rng.axis(shape.rank() + 1);
  const Shape result = inserted(shape, axis, rng.integer(1, 3));
  return {"expand" + to_string(result), result, [=](const T& x) { return x.unsqueeze(axis).expand(result); },
          [=](const Index& at) { return without_axes(at, axis); }};
}

/// Deals the prime factors of the element count out to random axes.
View random_reshape(const Shape& shape, Rng& rng) {
  Shape result = rng.shape(1 + rng.axis(4), 1, 1);
  for (std::int64_t left = shape.numel(), factor = 2; left > 1; ++factor) {
    for (; left % factor == 0; left /= factor) result[rng.axis(result.rank())] *= factor;
  }
  const Shape given = with(result, rng.axis(result.rank()), -1);
  return {"reshape" + to_string(given), result, [=](const T& x) { return x.reshape(given); }};
}

std::vector<View> random_chain(Shape shape, Rng& rng, bool reshapes) {
  constexpr std::array makers{random_expand, random_permute, random_slice, random_select, random_reshape};
  std::vector<View> chain;
  for (std::int64_t left = rng.integer(1, 4); left > 0; --left) {
    const int kind = shape.rank() == 0 ? 0 : rng.axis(reshapes ? 5 : 4);
    shape = chain.emplace_back(makers[kind](shape, rng)).shape;
  }
  return chain;
}

T view_of(T x, const std::vector<View>& chain) {
  for (const View& view : chain) x = view.apply(x);
  return x;
}

TEST_P(Views, RandomChains) {
  Rng rng(1);
  std::vector<Case> cases;
  for (int i = 0; i < (compiles_kernels() ? 15 : 300); ++i) {
    const Shape shape = rng.shape(1 + rng.axis(4), 1, 5);
    const std::vector<View> chain = random_chain(shape, rng, /*reshapes=*/true);
    const auto reference = [=](const Arrays& x) {
      Array y = x[0];
      for (const View& view : chain) y = view.reference(y);
      return y;
    };
    std::string name;
    for (const View& view : chain) name += "." + view.name;
    cases.push_back(
        {name, {{shape}}, [=](Operands& x) { return view_of(x[0], chain); }, reference, Takes::anything});
    // Only real dtypes have gradients.
    if (i % 3 != 0) cases.back().takes = Takes::reals;
  }
  check(cases, Effort::sample);
}

TEST_P(Views, NeitherAllocateNorLaunch) {
  Rng rng(2);
  const T x = to_tensor(rng.array({4, 6, 5}));
  const Stats before = settled_stats();
  std::vector<T> views{x.reshape({2, 2, -1}), x.flatten(1), x.unsqueeze(1).squeeze(),
                       x.transpose(0, 2).reshape({5, 2, 3, 4}), x.slice(2, 0, 4).reshape({24, 2, 2})};
  for (int i = 0; i < 200; ++i) views.push_back(view_of(x, random_chain(x.shape(), rng, /*reshapes=*/false)));
  EXPECT_EQ(settled_stats().allocations, before.allocations);
  EXPECT_EQ(settled_stats().kernels_launched, before.kernels_launched);
}

TEST_P(Views, ShapesFollowPyTorch) {
  const T x = to_tensor(Array::filled({2, 1, 3, 1}));
  EXPECT_EQ(x.squeeze().shape(), Shape(2, 3));
  EXPECT_EQ(x.squeeze({0, -1}).shape(), Shape(2, 1, 3));
  EXPECT_EQ(x.unsqueeze(-1).shape(), Shape(2, 1, 3, 1, 1));
  EXPECT_EQ(x.flatten().shape(), Shape(6));
  EXPECT_EQ(x.flatten(1, -2).shape(), Shape(2, 3, 1));
  EXPECT_EQ(x.expand({4, -1, 5, -1, 0}).shape(), Shape(4, 2, 5, 3, 0));
  EXPECT_EQ(x.slice(2, 2, 1).shape(), Shape(2, 1, 0, 1));
  EXPECT_EQ(x.slice(2, -100, 100, 100).shape(), Shape(2, 1, 1, 1));
  EXPECT_EQ(x.slice(2, 3).reshape({5, -1}).shape(), Shape(5, 0));

  const T scalar = tensor(1.0);
  EXPECT_EQ(scalar.flatten().shape(), Shape(1));
  EXPECT_EQ(scalar.squeeze(0).transpose(0, -1).permute({}).shape(), Shape());
}

TEST_P(Views, SlicesTakeExtremeBounds) {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const T x = tensor({1.0, 2.0, 3.0}).require_grad();
  const T first = x.slice(0, -most - 1, most, most);
  EXPECT_TRUE(holds(first, {1}));
  EXPECT_TRUE(holds(first.backward()[x], {1, 0, 0}));
}

TEST_P(Views, ABroadcastMayBeLargerThanMemory) {
  const T huge = tensor({1.0, 2.0}).expand({std::int64_t{1} << 50, 2});
  EXPECT_TRUE(holds(huge.select(0, -1) * 2, {2, 4}));
}

}  // namespace
}  // namespace kiln::test
