#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(IndexFaults);

using T = Tensor<>;

T pick(std::int64_t position) { return gather(tensor({10.0, 20.0, 30.0}), 0, tensor({position})); }

TEST_P(IndexFaults, AreThrownByTheReadAndNameTheCall) {
  EXPECT_ERROR("gather: index 3 is out of range for axis 0 of size 3", pick(3).item<float>());
  EXPECT_ERROR("gather: index -1 is out of range", pick(-1).item<float>());
  EXPECT_ERROR("gather: index 4294967296 is out of range", pick(std::int64_t{1} << 32).item<float>());
  EXPECT_ERROR("index_select: index 2 is out of range for axis 1 of size 2",
               index_select(ones({1, 2}), 1, tensor({2})).item<float>());
  EXPECT_ERROR("scatter_add: index 1000000000 is out of range",
               scatter_add(ones({1}), 0, tensor({1'000'000'000}), ones({1})).item<float>());
  EXPECT_ERROR("cross_entropy: index 5 is out of range for axis 1 of size 5",
               cross_entropy(ones({1, 5}), tensor({5})).item<float>());
  EXPECT_TRUE(holds(pick(2), {30}));
}

TEST_P(IndexFaults, AreThrownOnceBySync) {
  const T bad = pick(7);
  EXPECT_ERROR("index 7", sync(device()));
  EXPECT_NO_THROW(sync(device()));
}

TEST_P(IndexFaults, DependantsStayFailedAndOthersDoNot) {
  const T before = pick(0);
  const T bad = pick(7);
  const T after = pick(1);
  const T derived = bad + before;
  EXPECT_ERROR("index 7", sync(device()));

  for (const T& failed : {bad, derived, sum(derived * 2), bad.reshape({1, 1}), cat({after, bad}),
                          matmul(bad, after), softmax(bad, 0), slice_scatter(after, bad)}) {
    EXPECT_ERROR("index 7", failed.to_vector<float>());
  }
  EXPECT_ERROR("index 7", bad.to(device_named("general-noshuffle")));
  EXPECT_TRUE(holds(before + after, {30}));
}

TEST_P(IndexFaults, AWrongClassNumberIsReportedEvenIfOnlyTheGradientIsKept) {
  const T logits = ones({1, 5}).require_grad();
  const T gradient = cross_entropy(logits, tensor({5})).backward()[logits];
  EXPECT_ERROR("cross_entropy: index 5", sync(device()));
  EXPECT_ERROR("cross_entropy: index 5", gradient.to_vector<float>());
}

TEST_P(IndexFaults, AreReportedEvenIfTheResultIsDropped) {
  static_cast<void>(pick(9));
  EXPECT_ERROR("index 9", sync(device()));
}

TEST_P(IndexFaults, SurviveMoreChecksThanTheLogHasSlots) {
  const T bad = pick(9);
  const T values = tensor({1.0});
  const T index = tensor({0});
  T total = tensor({0.0});
  for (int i = 0; i < 5000; ++i) total += gather(values, 0, index);
  EXPECT_ERROR("index 9", sync(device()));
  EXPECT_ERROR("index 9", bad.item<float>());
  EXPECT_TRUE(holds(total, {5000}));
}

}  // namespace
}  // namespace kiln::test
