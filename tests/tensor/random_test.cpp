#include <algorithm>
#include <array>
#include <cmath>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Random);

using Words = std::array<std::uint32_t, 4>;

/// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
Words philox(Words block, std::array<std::uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * block[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * block[2];
    block = {static_cast<std::uint32_t>(second >> 32) ^ block[1] ^ key[0], static_cast<std::uint32_t>(second),
             static_cast<std::uint32_t>(first >> 32) ^ block[3] ^ key[1], static_cast<std::uint32_t>(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return block;
}

TEST(Philox, TheReferenceGivesThePublishedAnswers) {
  EXPECT_EQ(philox({}, {}), (Words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
  EXPECT_EQ(philox({0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}, {0xA4093822, 0x299F31D0}),
            (Words{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}));
}

TEST_P(Random, UniformNumbersAreTheTopBitsOfPhilox) {
  manual_seed(0xFEDCBA98'76543210);
  const auto numbers = [](std::uint32_t first_block, std::uint32_t count) {
    std::vector<double> values(count);
    for (std::uint32_t i = 0; i < count; ++i) {
      values[i] = (philox({first_block + i / 4}, {0x76543210, 0xFEDCBA98})[i % 4] >> 8) * 0x1p-24;
    }
    return values;
  };
  EXPECT_TRUE(holds(rand({7, 143}), numbers(0, 1001)));
  EXPECT_TRUE(holds(rand({5}), numbers(251, 5))) << "a draw starts at the next whole block";
}

TEST_P(Random, OneSeedGivesTheSameStreamOnEveryDevice) {
  manual_seed(7);
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
    const TensorOptions<> on_cpu{dtype, device_named("general-noshuffle")};
    EXPECT_TRUE(holds(rand({300}, {dtype}), rand({300}, on_cpu).to_vector<double>())) << dtype;
    EXPECT_TRUE(holds_about(randn({300}, {dtype}), randn({300}, on_cpu).to_vector<double>())) << dtype;
  }
}

TEST_P(Random, ASeedRepeatsAndAnotherDoesNot) {
  const auto draw = [](std::uint64_t seed) {
    manual_seed(seed);
    return randn({8}).to_vector<double>();
  };
  EXPECT_EQ(draw(1), draw(1));
  EXPECT_NE(draw(1), draw(2));
}

double moment(const std::vector<double>& values, int power) {
  double total = 0;
  for (const double value : values) total += std::pow(value, power);
  return total / static_cast<double>(values.size());
}

// The bounds are about five standard errors.
TEST_P(Random, DistributionsHaveTheirMoments) {
  manual_seed(3);
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    SCOPED_TRACE(to_string(dtype));
    const std::vector<double> uniform = rand({50'000}, {dtype}).to_vector<double>();
    EXPECT_GE(std::ranges::min(uniform), 0);
    EXPECT_LT(std::ranges::max(uniform), 1);
    EXPECT_NEAR(moment(uniform, 1), 1 / 2.0, 0.008);
    EXPECT_NEAR(moment(uniform, 2), 1 / 3.0, 0.008);
    const std::vector<double> normal = randn({50'000}, {dtype}).to_vector<double>();
    EXPECT_NEAR(moment(normal, 1), 0, 0.023);
    EXPECT_NEAR(moment(normal, 2), 1, 0.032);
    EXPECT_NEAR(moment(normal, 4), 3, 0.22);
  }
}

}  // namespace
}  // namespace kiln::test
