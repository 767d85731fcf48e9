#include "codegen/work_estimate.hpp"

#include <gtest/gtest.h>

namespace kiln::test {
namespace {

using detail::WorkEstimate;
using detail::ir::Statement;
using Kind = Statement::Kind;

/// Two nested loops in steps of one. The outer runs to the argument, and the inner to the value `inner_end`.
ir::DeviceProgram nested_loops(int inner_end) {
  const Statement inner{.kind = Kind::loop, .operands = {0, inner_end, 1}, .results = {6}};
  return {.name = "loops",
          .workgroup_size = 1,
          .buffers = {{"x", DType::i32}},
          .arguments = {{"count"}},
          .values = std::vector(7, DType::i32),
          .body = {{.kind = Kind::constant, .immediate = 0, .results = {0}},
                   {.kind = Kind::constant, .immediate = 1, .results = {1}},
                   {.kind = Kind::argument, .results = {2}},
                   {.kind = Kind::workgroup, .results = {3}},
                   {.kind = Kind::load, .operands = {0}, .results = {4}},
                   {.kind = Kind::loop, .operands = {0, 2, 1}, .results = {5}, .body = {inner}}}};
}

TEST(WorkEstimate, FollowsTheBoundsOfLoops) {
  const auto passes = [](int inner_end, std::int64_t workgroups) {
    const ir::Word count = 10'000;
    return WorkEstimate(nested_loops(inner_end)).of_workgroup(workgroups, {&count, 1}) / count;
  };
  EXPECT_NEAR(passes(2, 1), 10'000, 5) << "an argument";
  EXPECT_NEAR(passes(3, 700), 700, 5) << "the workgroup's number";
  EXPECT_NEAR(passes(4, 1), 256, 5) << "a number in memory";
  EXPECT_NEAR(passes(5, 1), 5'000, 5) << "the outer counter";
}

}  // namespace
}  // namespace kiln::test
