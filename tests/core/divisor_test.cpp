#include "core/divisor.hpp"

#include <gtest/gtest.h>

#include "support/array.hpp"

namespace kiln::test {
namespace {

TEST(Divisor, DividesEveryNumberThatAKernelCounts) {
  Rng rng(5);
  constexpr std::int64_t largest = (std::int64_t{1} << 31) - 1;
  for (int trial = 0; trial < 100'000; ++trial) {
    const std::int64_t divisor = rng.integer(1, largest >> rng.integer(0, 30));
    const std::int64_t multiple = rng.integer(1, largest / divisor) * divisor;
    for (const std::int64_t number : {multiple - 1, multiple, largest}) {
      const std::int64_t high = number * detail::Divisor(divisor).multiplier >> 32;
      ASSERT_EQ((high + number) >> std::bit_width(static_cast<std::uint64_t>(divisor - 1)), number / divisor);
    }
  }
}

}  // namespace
}  // namespace kiln::test
