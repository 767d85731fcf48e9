#include <cmath>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Losses);

using T = Tensor<>;

Array log_probabilities(const Array& x, int axis) {
  const Array log_totals = fold_rows(x, axis, [](std::vector<double> row) {
    for (double& value : row) value = std::exp(value);
    return std::log(total(row));
  });
  return zip(x, log_totals, [](double a, double b) { return a - b; });
}

Case softmax_case(const Shape& shape, int axis, bool log) {
  const auto reference = [=](const Arrays& x) {
    Array y = log_probabilities(x[0], axis);
    for (double& value : y.values) value = log ? value : std::exp(value);
    return y;
  };
  return {(log ? "log_softmax along " : "softmax along ") + std::to_string(axis),
          {{shape, -4, 4}},
          [=](Operands& x) { return log ? log_softmax(x[0], axis) : softmax(x[0], axis); },
          reference};
}

Array reduced(const Array& losses, Reduction reduction, double count) {
  if (reduction == Reduction::none) return losses;
  return {{}, {total(losses.values) / (reduction == Reduction::mean ? count : 1)}};
}

struct Loss {
  Shape logits;
  bool is_soft = false;
  bool is_weighted = false;
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double smoothing = 0;

  int class_axis() const { return logits.rank() > 1 ? 1 : 0; }
};

Array cross_entropy_of(const Loss& loss, const Arrays& x) {
  const int axis = loss.class_axis();
  const Array logs = log_probabilities(x[0], axis);
  Array losses = Array::filled(with(loss.logits, axis, 1));
  const Array classes{losses.shape, x[1].values};
  double count = loss.is_soft ? static_cast<double>(losses.values.size()) : 0;
  for (const Index& at : Indices(loss.logits)) {
    if (!loss.is_soft && classes[at] == static_cast<double>(loss.ignore_index)) continue;
    const double weight = loss.is_weighted ? x[2].values[at[axis]] : 1;
    const bool is_target = !loss.is_soft && classes[at] == static_cast<double>(at[axis]);
    const double share = loss.is_soft ? x[1][at] : static_cast<double>(is_target);
    const double even_share = 1 / static_cast<double>(loss.logits[axis]);
    losses[at] -= weight * logs[at] * ((1 - loss.smoothing) * share + loss.smoothing * even_share);
    if (is_target) count += weight;
  }
  losses.shape = without_axes(loss.logits, axis);
  return reduced(losses, loss.reduction, count);
}

Case cross_entropy_case(const Loss& loss, DType class_dtype = DType::i64) {
  const std::int64_t classes = loss.logits[loss.class_axis()];
  const Input hard{without_axes(loss.logits, loss.class_axis()), 0, static_cast<double>(classes),
                   class_dtype};
  std::vector<Input> inputs{{loss.logits, -3, 3}, loss.is_soft ? Input{loss.logits, 0, 0.5} : hard};
  if (loss.is_weighted) inputs.push_back({{classes}, 0.5, 2});
  const auto op = [=](Operands& x) {
    return cross_entropy(x[0], x[1], {x[2], loss.ignore_index, loss.reduction, loss.smoothing});
  };
  return {"cross_entropy ignoring " + std::to_string(loss.ignore_index) + " smoothed by " +
              std::to_string(loss.smoothing) + " reduction " +
              std::to_string(static_cast<int>(loss.reduction)),
          inputs, op, [=](const Arrays& x) { return cross_entropy_of(loss, x); }};
}

TEST_P(Losses, EveryDtypeAndPlacement) {
  check({softmax_case({4, 10}, -1, false), softmax_case({4, 10}, -1, true), cross_entropy_case({{12, 10}})});
}

TEST_P(Losses, SoftmaxAlongAnyAxis) {
  check({softmax_case({5, 3, 4}, 0, false), softmax_case({5, 3, 4}, 1, true), softmax_case({6, 1}, 1, false),
         softmax_case({3, 1031}, 1, true), softmax_case({40009}, 0, true), softmax_case({0, 3}, 1, false),
         softmax_case({3, 0}, 1, true)},
        Effort::sample);
  EXPECT_TRUE(holds(softmax(tensor(3.0), 0), {1}));
}

TEST_P(Losses, SoftmaxOfExtremes) {
  const T x = tensor({{1e30, 1e30}, {-inf, 0.0}, {-inf, -inf}, {inf, 0.0}, {nan, 0.0}, {0.0, -1000.0}});
  EXPECT_TRUE(holds_about(softmax(x, 1), {0.5, 0.5, 0, 1, nan, nan, nan, nan, nan, nan, 1, 0}));
  const double half = std::log(0.5);
  EXPECT_TRUE(holds_about(log_softmax(x, 1), {half, half, -inf, 0, nan, nan, nan, nan, nan, nan, 0, -1000}));
}

TEST_P(Losses, CrossEntropyWithEveryOption) {
  std::vector<Case> cases;
  for (int options = 0; options < 36; options += compiles_kernels() ? 5 : 1) {
    const int target = options / 12;
    cases.push_back(cross_entropy_case({.logits = options % 5 == 4 ? Shape{3, 4, 2, 3} : Shape{12, 4},
                                        .is_soft = target == 2,
                                        .is_weighted = options % 2 == 1,
                                        .ignore_index = target == 1 ? 2 : -100,
                                        .reduction = static_cast<Reduction>(options % 3),
                                        .smoothing = options / 6 % 2 * 0.2}));
  }
  check(cases, Effort::sample);
}

TEST_P(Losses, CrossEntropyOfOddShapesAndClassTypes) {
  check({cross_entropy_case({{5}}), cross_entropy_case({.logits = {5}, .is_soft = true, .is_weighted = true}),
         cross_entropy_case({{4, 1}}, DType::i32), cross_entropy_case({{4, 250}}, DType::u8),
         cross_entropy_case({.logits = {0, 3}, .reduction = Reduction::sum})},
        Effort::sample);
}

TEST_P(Losses, CrossEntropyOfExtremes) {
  const T logits = tensor({{1e9, 1e9}, {-inf, 0.0}, {nan, inf}}).require_grad();
  const T loss = cross_entropy(logits, tensor({0, 1, -100}), {.reduction = Reduction::none});
  EXPECT_TRUE(holds_about(loss, {std::log(2.0), 0, 0}));
  EXPECT_TRUE(holds_about(sum(loss).backward()[logits], {-0.5, 0.5, 0, 0, 0, 0}));
}

TEST_P(Losses, CrossEntropyOfIgnoredSamplesAloneIsNaNWithZeroGradient) {
  const T logits = ones({2, 2}).require_grad();
  for (const double smoothing : {0.0, 0.1}) {
    const T loss = cross_entropy(logits, tensor({-100, -100}), {.label_smoothing = smoothing});
    EXPECT_TRUE(holds(loss, {nan}));
    EXPECT_TRUE(holds(loss.backward()[logits], {0, 0, 0, 0}));
  }
}

TEST_P(Losses, MeanSquaredError) {
  std::vector<Case> cases;
  for (const Reduction reduction : {Reduction::none, Reduction::mean, Reduction::sum}) {
    const auto reference = [=](const Arrays& x) {
      return reduced(zip(x[0], x[1], [](double a, double b) { return (a - b) * (a - b); }), reduction, 24);
    };
    cases.push_back({"mse_loss",
                     {{{4, 6}}, {{4, 6}}},
                     [=](Operands& x) { return mse_loss(x[0], x[1], {reduction}); },
                     reference});
  }
  check(cases, Effort::sample);
}

}  // namespace
}  // namespace kiln::test
