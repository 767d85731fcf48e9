// What the programs' option parser takes and refuses.

#include "fashion_mnist/options.hpp"

#include <gtest/gtest.h>

#include <stdexcept>

namespace kiln::test {
namespace {

using Words = std::vector<std::string>;

DemoOptions demo_options(const Words& words) {
  CommandLine line("demo", "", words);
  return DemoOptions(line);
}

TEST(CommandLine, TakesBothSpellingsAndTheLastValue) {
  const DemoOptions options =
      demo_options({"--epochs", "3", "--epochs=010", "--data=a=b", "--save=--c", "--capture", "on"});
  EXPECT_EQ(options.epochs, 10);
  EXPECT_EQ(options.data, "a=b");
  EXPECT_EQ(options.save, "--c");
  EXPECT_TRUE(options.captures);
  EXPECT_EQ(demo_options({}).epochs, 2);
  EXPECT_EQ(demo_options({"--save=", "--epochs", "1"}).save, "");
}

TEST(CommandLine, RefusesWhatIsNotUnderstood) {
  for (const char* const epochs : {"0", "-1", "2x", "1.5", "", "0x2", "99999999999"})
    EXPECT_THROW(demo_options({"--epochs", epochs}), std::invalid_argument) << epochs;
  for (const Words& words :
       std::vector<Words>{{"--epoch", "1"}, {"--device"}, {"--data", "--help"}, {"--capture", "1"}, {"more"}})
    EXPECT_THROW(demo_options(words), std::invalid_argument) << words[0];
}

TEST(CommandLine, TakesOnlyFiniteRealsThatAreNotNegative) {
  const auto rate_in = [](const Words& words) {
    double rate = 0;
    CommandLine line("program", "", words);
    line.real("RATE", rate, "");
    line.parse();
    return rate;
  };
  EXPECT_EQ(rate_in({"1e-3"}), 1e-3);
  EXPECT_THROW(rate_in({}), std::invalid_argument);
  for (const char* const rate : {"-1", "nan", "inf", "1e999", "1,5"})
    EXPECT_THROW(rate_in({rate}), std::invalid_argument) << rate;
}

TEST(CommandLine, TakesAnyNumberOfCounts) {
  const auto sizes_in = [](const Words& words) {
    std::vector<std::int64_t> sizes;
    CommandLine line("program", "", words);
    line.counts("SIZES", sizes, "");
    line.parse();
    return sizes;
  };
  EXPECT_TRUE(sizes_in({}).empty());
  EXPECT_EQ(sizes_in({"8", "32"}), (std::vector<std::int64_t>{8, 32}));
  EXPECT_THROW(sizes_in({"8", "0"}), std::invalid_argument);
}

}  // namespace
}  // namespace kiln::test
