#include "cuda/compile/dialect.hpp"

#include <gtest/gtest.h>

#include <limits>
#include <string>

#include "cuda/conv/dgrad_phases.hpp"
#include "cuda/conv/thin.hpp"
#include "fixtures.hpp"
#include "ir/program_builder.hpp"
#include "ir/typing.hpp"

namespace kiln::detail::cuda {
namespace {

using Kind = ir::DeviceProgram::Buffer::Kind;
using ir::Expr;
using ir::ProgramBuilder;
using CudaDialect = NeedsNvrtc;

constexpr std::array compute_types = {DType::boolean, DType::i32, DType::i64, DType::f32, DType::f64};

bool is_cubin(const std::string& bytes) { return bytes.starts_with("\177ELF"); }

/// The oldest architecture, which lacks some conversions, and a recent one.
void expect_compiles(const ir::DeviceProgram& program) {
  for (const int sm : {75, 90})
    EXPECT_TRUE(is_cubin(compile_to_cubin(program, sm))) << kernel_source(program);
}

TEST_F(CudaDialect, CompilesEveryFunctionOfEveryType) {
  for (const DType type : compute_types) {
    // The kernel is named like a function that it calls.
    ProgramBuilder builder("exp", 32);
    const auto in = builder.buffer({"in", type, Kind::input});
    const auto out = builder.buffer({"out", DType::f64, Kind::output});
    const Expr condition = builder.argument("condition", DType::boolean);
    for (int index = 0; index < ir::function_count; ++index) {
      const auto fn = static_cast<ir::Fn>(index);
      if (!ir::takes(fn, type)) continue;
      ir::Exprs operands(ir::info(fn).operands);
      for (int i = 0; i < std::ssize(operands); ++i) {
        operands[i] = ir::is_condition(fn, i) ? condition : builder.load(in, i);
      }
      builder.store(out, index, {builder.convert(builder.apply(fn, operands), DType::f64)});
    }
    expect_compiles(builder.finish());
  }
}

TEST_F(CudaDialect, CompilesEveryConversion) {
  ProgramBuilder builder("convert", 32);
  int position = 0;
  ir::Exprs sources;
  for (const DType from : compute_types) sources.push_back(builder.argument("from_" + to_string(from), from));
  for (const DType to : all_dtypes) {
    const auto out = builder.buffer({"to_" + to_string(to), to, Kind::output});
    for (const Expr& source : sources) builder.store(out, position++, {builder.convert(source, to)});
  }
  expect_compiles(builder.finish());
}

TEST_F(CudaDialect, CompilesEveryWidthOfAccess) {
  ProgramBuilder builder("move", 32);
  for (const DType dtype : all_dtypes) {
    const auto in = builder.buffer({"in_" + to_string(dtype), dtype, Kind::input});
    const auto out = builder.buffer({"out_" + to_string(dtype), dtype, Kind::output});
    const auto shared = builder.buffer({"shared_" + to_string(dtype), dtype, Kind::workgroup, 256});
    for (const int count : {1, 2, 4, 8}) {
      const Expr position = builder.local() * count;
      builder.store(shared, position, builder.load(in, builder.convert(position, DType::i64), count));
      builder.barrier();
      builder.store(out, position, builder.load(shared, position, count));
    }
  }
  expect_compiles(builder.finish());
}

TEST_F(CudaDialect, CompilesControlFlowShufflesAndExtremeConstants) {
  using Limits = std::numeric_limits<double>;
  ProgramBuilder builder("control", 64);
  for (const DType type : compute_types) {
    const auto out = builder.buffer({"out_" + to_string(type), type, Kind::output});
    const ir::Exprs swapped =
        builder.loop(builder.local(), builder.workgroup(), 64, builder.load(out, 0, 2),
                     [](const Expr&, const ir::Exprs& pair) { return ir::Exprs{pair[1], pair[0]}; });
    builder.store(out, 0, {builder.shuffle_xor(swapped[0], 16)});
    builder.branch(builder.local() == 0, [&] {
      int position = 1;
      for (const double value : {-0.0, 1.0, 1e20, 1e-45, Limits::denorm_min(), Limits::lowest(),
                                 Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()}) {
        builder.store(out, position++, {builder.constant(ir::to_word(value, type), type)});
      }
    });
  }
  expect_compiles(builder.finish());
}

TEST_F(CudaDialect, CompilesTheThinConvolutions) {
  Compiler compiler({75}, runtime::DiskCache(""));
  ConvProblem problem{.batch = 2, .in_channels = 3, .out_channels = 20, .alignments = {16, 16, 16}};
  problem.window = {.rank = 2, .axes = {{{9, 5, 3, 2, 1, 1}, {7, 7, 2, 1, 0, 2}, {}}}};
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    problem.dtype = dtype;
    ASSERT_TRUE(is_thin(problem));
    EXPECT_TRUE(is_cubin(compiler.image("thin_conv", thin_conv_kernels(problem))));
  }
}

TEST_F(CudaDialect, CompilesTheDataGradients) {
  ConvProblem problem{.batch = 2, .in_channels = 12, .out_channels = 8, .alignments = {16, 16, 16}};
  for (const auto& [dtype, tf32] :
       {std::pair(DType::f16, false), {DType::bf16, false}, {DType::f32, true}, {DType::f32, false}}) {
    problem.dtype = dtype;
    problem.tf32 = tf32;
    problem.window.rank = problem.window.rank % 3 + 1;
    const common::PhaseForm form = common::phase_forms(problem.window, problem.in_channels).front();
    for (const int sm : {80, 90}) {
      const DgradVariant variant = dgrad_variants(problem, form, sm).front();
      EXPECT_EQ(variant.tiling.is_for_hopper(), sm == 90 && (tf32 || is_half(dtype)));
      EXPECT_TRUE(is_cubin(Compiler({sm}, runtime::DiskCache("")).image("dgrad", dgrad_kernels(variant))));
    }
  }
}

TEST(CudaThinConvolution, NewSizesNeedNoNewKernels) {
  ConvProblem problem{.batch = 2, .in_channels = 1, .out_channels = 8};
  problem.window = {.rank = 1, .axes = {{{.input = 9, .output = 7, .size = 3}, {}, {}}}};
  const std::string source = thin_conv_kernels(problem);
  problem.batch = 5;
  problem.window.axes[0] = {.input = 100, .output = 98, .size = 3};
  EXPECT_EQ(thin_conv_kernels(problem), source);
}

}  // namespace
}  // namespace kiln::detail::cuda
