#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Indexing);

using T = Tensor<>;

Input positions(const Shape& shape, std::int64_t size, DType dtype = DType::i64) {
  return {shape, 0, static_cast<double>(size), dtype};
}

Index redirected(const Index& at, int axis, double position) {
  return with(at, axis, static_cast<std::int64_t>(position));
}

Case gather_case(const Shape& shape, int axis, const Shape& index, DType dtype = DType::i64) {
  const auto reference = [=](const Arrays& x) {
    Array y = Array::filled(index);
    for (const Index& at : Indices(index)) y[at] = x[0][redirected(at, axis, x[1][at])];
    return y;
  };
  return {"gather along " + std::to_string(axis),
          {{shape}, positions(index, shape[axis], dtype)},
          [=](Operands& x) { return gather(x[0], axis, x[1]); },
          reference,
          Takes::anything};
}

Case index_select_case(const Shape& shape, int axis, std::int64_t count) {
  const auto reference = [=](const Arrays& x) {
    Array y = Array::filled(with(shape, axis, count));
    for (const Index& at : Indices(y.shape)) y[at] = x[0][redirected(at, axis, x[1].values[at[axis]])];
    return y;
  };
  return {"index_select along " + std::to_string(axis),
          {{shape}, positions({count}, shape[axis])},
          [=](Operands& x) { return index_select(x[0], axis, x[1]); },
          reference,
          Takes::anything};
}

Case scatter_add_case(const Shape& shape, int axis, const Shape& index, const Shape& source) {
  const auto reference = [=](const Arrays& x) {
    Array y = x[0];
    for (const Index& at : Indices(index)) y[redirected(at, axis, x[1][at])] += x[2][at];
    return y;
  };
  return {"scatter_add along " + std::to_string(axis),
          {{shape}, positions(index, shape[axis]), {source}},
          [=](Operands& x) { return scatter_add(x[0], axis, x[1], x[2]); },
          reference,
          Takes::anything};
}

Case slice_scatter_case(const Shape& shape, int axis, std::int64_t start, std::int64_t count,
                        std::int64_t step) {
  const auto reference = [=](const Arrays& x) {
    Array y = x[0];
    for (const Index& at : Indices(x[1].shape)) y[with(at, axis, start + at[axis] * step)] = x[1][at];
    return y;
  };
  return {"slice_scatter along " + std::to_string(axis),
          {{shape}, {with(shape, axis, count)}},
          [=](Operands& x) { return slice_scatter(x[0], x[1], axis, start, start + count * step, step); },
          reference,
          Takes::anything};
}

Array joined(const Arrays& parts, int axis) {
  std::int64_t length = 0;
  for (const Array& part : parts) length += part.shape[axis];
  Array y = Array::filled(with(parts[0].shape, axis, length));
  std::int64_t start = 0;
  for (const Array& part : parts) {
    for (const Index& at : Indices(part.shape)) y[with(at, axis, start + at[axis])] = part[at];
    start += part.shape[axis];
  }
  return y;
}

Case cat_case(const Shape& shape, int axis, const std::vector<std::int64_t>& lengths) {
  std::vector<Input> inputs;
  inputs.reserve(lengths.size());
  for (const std::int64_t length : lengths) inputs.push_back({with(shape, axis, length)});
  return {"cat along " + std::to_string(axis), inputs,
          [=](Operands& x) { return cat(std::move(x.tensors), axis); },
          [=](const Arrays& x) { return joined(x, axis); }, Takes::anything};
}

/// `unsqueezed` is the shape of one of three parts, with the new axis.
Case stack_case(const Shape& unsqueezed, int axis) {
  const auto reference = [=](Arrays x) {
    for (Array& part : x) part.shape = unsqueezed;
    return joined(x, axis);
  };
  return {"stack along " + std::to_string(axis), std::vector<Input>(3, {without_axes(unsqueezed, axis)}),
          [=](Operands& x) { return stack(std::move(x.tensors), axis); }, reference, Takes::anything};
}

TEST_P(Indexing, EveryDtypeAndPlacement) {
  check({gather_case({3, 5, 4}, 1, {3, 7, 4}), scatter_add_case({3, 5, 4}, 1, {3, 7, 4}, {3, 7, 4}),
         slice_scatter_case({3, 9, 4}, 1, 1, 3, 2), cat_case({3, 1, 4}, 1, {2, 1, 3})});
}

TEST_P(Indexing, Gathers) {
  check(
      {gather_case({6}, 0, {300}, DType::i32), gather_case({4, 5}, 0, {6, 3}),
       gather_case({4, 5}, -1, {2, 1}), gather_case({4, 5}, 1, {4, 0}), index_select_case({5, 3}, 0, 8),
       index_select_case({2, 5, 3}, -2, 1), index_select_case({2, 5}, 1, 0), index_select_case({0, 5}, 1, 2)},
      Effort::sample);
}

TEST_P(Indexing, Scatters) {
  check({scatter_add_case({6}, 0, {40}, {40}), scatter_add_case({4, 5, 3}, 1, {2, 6, 2}, {3, 8, 2}),
         scatter_add_case({300, 2}, -1, {300, 3}, {300, 3}), scatter_add_case({4, 5}, 0, {0, 5}, {2, 5}),
         slice_scatter_case({8, 3}, 0, 0, 8, 1), slice_scatter_case({3, 8}, -1, 5, 1, 3),
         slice_scatter_case({3, 8}, 1, 2, 0, 1)},
        Effort::sample);
}

TEST_P(Indexing, Joins) {
  check({cat_case({1, 3}, 0, {2}), cat_case({2, 1}, -1, {3, 0, 1}), cat_case({1}, 0, {0, 2, 0}),
         cat_case({1}, 0, {0, 0}), cat_case({1}, 0, std::vector<std::int64_t>(40, 2)), stack_case({1}, 0),
         stack_case({2, 1, 3}, 1), stack_case({2, 3, 1}, 2)},
        Effort::sample);
}

TEST_P(Indexing, TensorsWithoutAxes) {
  EXPECT_EQ(gather(tensor(5.0), 0, tensor(0)).shape(), Shape());
  EXPECT_TRUE(holds(gather(tensor({5.0, 6.0}), 0, tensor(1)), {6}));
  EXPECT_EQ(index_select(tensor({5.0, 6.0}), 0, tensor(1)).shape(), Shape(1));
  EXPECT_TRUE(holds(index_select(tensor(5.0), 0, tensor({0})), {5}));
  EXPECT_TRUE(holds(scatter_add(tensor(5.0), 0, tensor(0), tensor(2.0)), {7}));
}

TEST_P(Indexing, CatPromotesAndTakesAnEmptyVectorWithAnyShape) {
  const T empty = zeros({0}, {.dtype = DType::f64}).require_grad();
  const T y = cat({tensor({{1, 2}}), empty, tensor({{0.5, 1.5}})}, 1);
  EXPECT_EQ(y.dtype(), DType::f64);
  EXPECT_EQ(y.shape(), Shape(1, 4));
  EXPECT_TRUE(holds(y, {1, 2, 0.5, 1.5}));
  EXPECT_EQ(sum(y).backward()[empty].shape(), Shape(0));
}

TEST_P(Indexing, HalvesAccumulateInF32) {
  const TensorOptions<> bf16{.dtype = DType::bf16};
  const T index = zeros({1024}, {.dtype = DType::i64});
  EXPECT_TRUE(holds(scatter_add(zeros({2}, bf16), 0, index, ones({1024}, bf16)), {1024, 0}));
  const T table = zeros({2}, bf16).require_grad();
  EXPECT_TRUE(holds(sum(index_select(table, 0, index)).backward()[table], {1024, 0}));
}

TEST_P(Indexing, ASourceMayBeAViewOfTheTarget) {
  T x = tensor({1.0, 2.0, 3.0, 4.0});
  T head = x.slice(0, 0, 3);
  EXPECT_TRUE(holds(slice_scatter(std::move(x), std::move(head), 0, 1), {1, 1, 2, 3}));
}

}  // namespace
}  // namespace kiln::test
