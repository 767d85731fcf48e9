// Tensors whose positions do not fit in 32 bits. They take 5 GiB of memory, so they run only on request.
#include <cstdlib>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(HugeTensors, (std::vector<std::string>{"cpu", "cpu-nofusion", "cuda", "cuda-nofusion"}));

using T = Tensor<>;

TEST_P(HugeTensors, AreFilledReducedAndIndexed) {
  if (std::getenv("KILN_HUGE_TESTS") == nullptr) GTEST_SKIP() << "KILN_HUGE_TESTS is not set";
  constexpr std::int64_t rows = 1024;
  constexpr std::int64_t columns = (std::int64_t{1} << 21) + 3;
  constexpr std::int64_t count = rows * columns;
  const TensorOptions<> bytes{.dtype = DType::u8};

  T x = full({count}, 1, bytes);
  x = slice_scatter(std::move(x), tensor({7}, bytes), 0, count - 2, count - 1);
  x = scatter(std::move(x), 0, tensor({count - 3}), 4);
  x = index_add(std::move(x), 0, tensor({count - 1, count - 1}), tensor({1, 1}, bytes));
  x = std::move(x) + 1;

  EXPECT_TRUE(holds(x[Slice{-4}], {2, 5, 8, 4}));
  EXPECT_TRUE(holds(index_select(x, 0, tensor({count - 2, std::int64_t{0}, count - 1})), {8, 2, 4}));
  EXPECT_EQ(sum(x).item<std::int64_t>(), 2 * count + 11);
  EXPECT_EQ(argmax(x).item<std::int64_t>(), count - 2);
  {
    const T matrix = x.reshape({rows, columns});
    EXPECT_TRUE(holds(sum(matrix, 1)[Slice{-2}], {2 * columns, 2 * columns + 11}));
    EXPECT_TRUE(holds(amax(matrix, 0)[Slice{-4}], {2, 5, 8, 4}));
    EXPECT_TRUE(holds(argmax(matrix, 1)[Slice{-2}], {0, columns - 2}));
    EXPECT_TRUE(holds(matrix[{Slice{-2}, -2}], {2, 8}));
  }
  EXPECT_ERROR("index " + std::to_string(count) + " is out of range", x[tensor({count})].item<int>());
  x = {};
  sync(device());
  release_unused_memory(device());
}

}  // namespace
}  // namespace kiln::test
