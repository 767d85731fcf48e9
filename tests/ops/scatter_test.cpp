#include <functional>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Scatters);

using T = Tensor<>;

/// `index` broadcasts to the source.
Array scattered(Array x, int axis, const Array& index, const Array& source,
                const std::function<double(double, double)>& put) {
  for (const Index& at : Indices(source.shape)) {
    double& element = x[with(at, axis, static_cast<std::int64_t>(index[at]))];
    element = put(element, source[at]);
  }
  return x;
}

Input index_of(const Shape& shape, std::int64_t size) {
  return {shape, 0, static_cast<double>(size), DType::i64};
}

/// Each op for `count` elements along `axis`. Many indices are repeated.
void add_cases(std::vector<Case>& cases, const Shape& shape, int axis, std::int64_t count) {
  const Shape given = with(shape, axis, count);
  const std::vector<Input> inputs{{shape}, index_of(given, shape[axis]), {given}};
  cases.push_back(
      {"scatter", inputs, [=](Operands& x) { return scatter(x[0], axis, x[1], x[2]); },
       [=](const Arrays& x) { return scattered(x[0], axis, x[1], x[2], [](double, double b) { return b; }); },
       Takes::anything});
  cases.push_back({"scatter_add", inputs, [=](Operands& x) { return scatter_add(x[0], axis, x[1], x[2]); },
                   [=](const Arrays& x) { return scattered(x[0], axis, x[1], x[2], std::plus()); },
                   Takes::numbers});
  Shape line = shape;
  for (int other = 0; other < shape.rank(); ++other) line[other] = other == axis ? count : 1;
  cases.push_back({"index_add",
                   {{shape}, index_of({count}, shape[axis]), {given}},
                   [=](Operands& x) { return index_add(x[0], axis, x[1], x[2], -2); },
                   [=](const Arrays& x) {
                     return scattered(x[0], axis, {line, x[1].values}, x[2],
                                      [](double a, double b) { return a - 2 * b; });
                   },
                   Takes::numbers});
}

TEST_P(Scatters, ShortLines) {
  std::vector<Case> cases;
  add_cases(cases, {3, 4, 5}, 1, 6);
  add_cases(cases, {3, 4}, 1, 2);
  check(cases);
}

TEST_P(Scatters, LongAndEmptyLines) {
  std::vector<Case> cases;
  add_cases(cases, {200}, 0, 700);
  add_cases(cases, {2, 40, 3}, 1, 300);
  add_cases(cases, {4, 130}, 0, 3);
  add_cases(cases, {4, 3}, 0, 0);
  check(cases, Effort::sample);
}

TEST_P(Scatters, NumbersScalarsAndSmallIndices) {
  EXPECT_TRUE(holds(scatter(zeros({2, 3}), 1, tensor({{2, 0}}).reshape({1, 2}), 7), {7, 0, 7, 0, 0, 0}));
  EXPECT_TRUE(holds(scatter(tensor(1.0), 0, tensor(0), tensor(5.0)), {5}));
  EXPECT_TRUE(holds(index_add(tensor(1.0), 0, tensor(0), tensor(5.0)), {6}));
  EXPECT_TRUE(holds(
      index_add(zeros({1}, {.dtype = DType::bf16}), 0, full({1024}, 0), ones({1024}, {.dtype = DType::bf16})),
      {1024}));
}

TEST_P(Scatters, OneHot) {
  const T classes = tensor({{2, 0}, {1, 1}});
  EXPECT_EQ(one_hot(classes).shape(), (Shape{2, 2, 3}));
  EXPECT_EQ(one_hot(classes).dtype(), DType::i64);
  EXPECT_TRUE(holds(one_hot(classes), {0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 1, 0}));
  EXPECT_TRUE(holds(one_hot(tensor(1), 4), {0, 1, 0, 0}));
}

TEST_P(Scatters, NonzeroAndMaskedSelect) {
  const T x = tensor({{0.0, 1.5, nan}, {-0.0, 0.0, -2.0}}).require_grad();
  EXPECT_EQ(nonzero(x).shape(), (Shape{3, 2}));
  EXPECT_TRUE(holds(nonzero(x), {0, 1, 0, 2, 1, 2}));
  EXPECT_TRUE(holds(nonzero(x.transpose(0, 1)), {1, 0, 2, 0, 2, 1}));
  EXPECT_EQ(nonzero(tensor(3)).shape(), (Shape{1, 0}));
  EXPECT_EQ(nonzero(zeros({4})).shape(), (Shape{0, 1}));
  EXPECT_EQ(nonzero(zeros({2, 0})).shape(), (Shape{0, 2}));
  EXPECT_TRUE(holds(nonzero(arange(10'000) % 1999 == 7), {7, 2006, 4005, 6004, 8003}));

  const T selected = masked_select(x.select(1, 1), tensor({{true, false}, {true, true}}));
  EXPECT_TRUE(holds(selected, {1.5, 1.5, 0}));
  EXPECT_TRUE(holds(selected.backward(tensor({1.0, 2.0, 4.0}))[x], {0, 3, 0, 0, 4, 0}));
  EXPECT_EQ(masked_select(zeros({0}), tensor(true)).shape(), Shape{0});
}

TEST_P(Scatters, AnIndexOutOfRangeIsReportedAndTouchesNothing) {
  for (const std::int64_t bad : {std::int64_t{-1}, std::int64_t{3}, std::int64_t{1} << 40}) {
    const std::string message = ": index " + std::to_string(bad) + " is out of range for axis 0 of size 3";
    for (const std::int64_t count : {2, 500}) {
      const T index = slice_scatter(full({count}, 1), bad, {1});
      EXPECT_ERROR("scatter" + message, scatter(zeros({3}), 0, index, 1).to_vector<float>());
      EXPECT_ERROR("index_add" + message, index_add(zeros({3}), 0, index, ones({count})).to_vector<float>());
    }
    EXPECT_ERROR("one_hot" + message, one_hot(tensor(bad), 3).to_vector<float>());
  }
  EXPECT_TRUE(holds(scatter(zeros({3}), 0, tensor({1}), 1), {0, 1, 0}));
}

TEST_P(Scatters, BadArgumentsAreRefused) {
  const T x = zeros({2, 3});
  const T index = tensor({0, 1});
  EXPECT_ERROR("scatter: an index of shape [2] does not fit in a tensor of shape [2, 3]",
               scatter(x, 0, index, 1));
  EXPECT_ERROR("scatter: dtypes differ: f32 and i64", scatter(zeros({2}), 0, index, index));
  EXPECT_ERROR("index_add: expected a f32 source of shape [2, 2], got a f32 one of shape [2, 3]",
               index_add(x, 1, index, x));
  EXPECT_ERROR("index_add: i64 tensors need an integer alpha", index_add(index, 0, index, index, 0.5));
  EXPECT_ERROR("one_hot: expected an i64 or i32 index, got f32", one_hot(x));
  EXPECT_ERROR("one_hot: expected a positive number of classes or -1, got 0", one_hot(index, 0));
  EXPECT_ERROR("one_hot: an empty tensor does not tell", one_hot(index.slice(0, 0, 0)));
  EXPECT_ERROR("masked_select: expected a bool mask, got f32", masked_select(x, x));
  EXPECT_ERROR("masked_select: shapes do not broadcast: [2, 3] and [2]", masked_select(x, index > 0));
}

}  // namespace
}  // namespace kiln::test
