#include "ir/nest_builder.hpp"
#include "ir/program_builder.hpp"
#include "ir/stages.hpp"
#include "support/checks.hpp"

namespace kiln::detail::ir {
namespace {

using Kind = DeviceProgram::Buffer::Kind;

/// Each test does one thing wrong in a program that is valid without it.
class Programs : public testing::Test {
 protected:
  ProgramBuilder builder{"sample", 64};
  ProgramBuilder::Buffer in = builder.buffer({"in", DType::f16, Kind::input});
  ProgramBuilder::Buffer out = builder.buffer({"out", DType::f32, Kind::output});
  Expr thread = builder.local();
  Expr element = builder.load(in, thread);

  /// A valid program whose last statement is a loop.
  DeviceProgram looping() {
    builder.loop(0, thread, 1, {element}, [](const Expr& /*i*/, const Exprs& x) { return Exprs{x[0] * 2}; });
    return builder.finish();
  }
};

TEST_F(Programs, MayNotWriteAnInput) {
  builder.store(in, thread, {element});
  EXPECT_ERROR("kernel sample: the input in is written", builder.finish());
}

TEST_F(Programs, MayNotUseAValueAfterItsBlock) {
  Expr inner;
  builder.branch(thread < 3, [&] { inner = element * 2; });
  builder.store(out, thread, {inner});
  EXPECT_ERROR("is used outside the block that defines it", builder.finish());
}

TEST_F(Programs, MayNotUseACounterAfterItsLoop) {
  DeviceProgram program = looping();
  const int counter = program.body.back().results[0];
  program.body.push_back(
      {.kind = Statement::Kind::store, .immediate = 1, .operands = {counter, element.id()}});
  EXPECT_ERROR("is used outside the block that defines it", validate(program));
}

TEST_F(Programs, MayNotStoreAnotherType) {
  builder.store(out, thread, {thread});
  EXPECT_ERROR("the elements of out are accessed as i32, not f32", builder.finish());
}

TEST_F(Programs, MayNotIndexByAReal) {
  builder.load(in, element);
  EXPECT_ERROR("a position must be i32 or i64", builder.finish());
}

TEST_F(Programs, MayNotLoadThreeElementsAtOnce) {
  builder.load(in, thread, 3);
  EXPECT_ERROR("a power of two", builder.finish());
}

TEST_F(Programs, MayNotBranchOnANumber) {
  builder.branch(thread, [] {});
  EXPECT_ERROR("a condition must be a bool", builder.finish());
}

TEST_F(Programs, MayNotMixTypesInAFunction) {
  EXPECT_THROW(element + thread, Error);
  EXPECT_THROW(apply(Fn::exp, {thread}), Error);
}

TEST_F(Programs, MayNotChangeTheTypeThatALoopCarries) {
  DeviceProgram program = looping();
  program.body.back().next = {thread.id()};
  EXPECT_ERROR("a loop's next values must match its carried values", validate(program));
}

TEST_F(Programs, MayNotDefineAValueTwice) {
  DeviceProgram program = looping();
  program.body.push_back(program.body.front());
  EXPECT_ERROR("a value must be defined once", validate(program));
}

/// `x - max(x)`, with one expression written twice and one that nothing needs.
NestRef shift_by_maximum() {
  NestBuilder builder;
  const Expr x = builder.input({DType::f32});
  apply(Fn::exp, {x});
  builder.reduce(Fn::maximum, x);
  builder.output(x - builder.reduce(Fn::maximum, x), DType::f32, /*per_row=*/false);
  return builder.finish();
}

TEST(Nests, AreInternedWithoutRepeatsOrDeadValues) {
  const NestRef owner = shift_by_maximum();
  const Nest& nest = *owner;
  EXPECT_EQ(owner, shift_by_maximum());
  EXPECT_EQ(nest.body.size(), 3U) << to_string(nest);
  EXPECT_EQ(nest.sweeps.size(), 2U);
  EXPECT_EQ(nest.may_overwrite[0], std::vector<std::size_t>{0});
}

TEST(Nests, GoWithTheirLastOwnerAndTakeTheirStagesAlong) {
  // No op has this structure, so no cache shares it.
  NestBuilder builder;
  const Expr x = builder.input({DType::f32});
  builder.output(x - builder.reduce(Fn::maximum, x) + x * 0.123, DType::f32, /*per_row=*/false);
  NestRef nest = builder.finish();
  const std::weak_ptr<const Nest> stage = stages_of(*nest).back().nest;
  EXPECT_FALSE(stage.expired());
  const std::weak_ptr<const Nest> whole = std::exchange(nest, nullptr);
  EXPECT_TRUE(whole.expired() && stage.expired());
}

TEST(Nests, AreRefusedIfMalformed) {
  const auto edited = [](void (*edit)(Nest&)) {
    const NestRef valid = shift_by_maximum();
    Nest nest;
    nest.inputs = valid->inputs;
    nest.body = valid->body;
    nest.outputs = valid->outputs;
    edit(nest);
    return intern(nest);
  };
  EXPECT_EQ(edited([](Nest&) {}), shift_by_maximum());
  EXPECT_ERROR("value 0 is ill-typed", edited([](Nest& nest) { nest.inputs[0].dtype = DType::i32; }));
  EXPECT_ERROR("value 1 is ill-typed", edited([](Nest& nest) { nest.body[1].fn = Fn::sub; }));
  EXPECT_ERROR("value 2 is ill-typed", edited([](Nest& nest) { nest.body[2].operands[0] = 2; }));
  EXPECT_ERROR("output 0 does not match", edited([](Nest& nest) { nest.outputs[0].per_row = true; }));
  EXPECT_ERROR("output 0 does not match", edited([](Nest& nest) { nest.outputs[0].dtype = DType::f64; }));
}

}  // namespace
}  // namespace kiln::detail::ir
