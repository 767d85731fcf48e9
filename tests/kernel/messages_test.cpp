// What the printer, the validator, `launch` and `ir::grad` tell the user.
#include <optional>

#include "kernel/helpers.hpp"

namespace kiln::test {
namespace {

using Cause = ir::AutodiffError::Kind;
using Names = std::vector<std::string>;

// The body sees `k`, `x` and `out`.
#define MAPPING(...)                                                            \
  mapping([&]([[maybe_unused]] Builder& k, [[maybe_unused]] const ir::Input& x, \
              [[maybe_unused]] const ir::Output& out) { __VA_ARGS__; })

ir::Program horner() {
  return ir::kernel("horner", [](Builder& k) {
    const auto x = k.input("x");
    const auto y = k.output("y");
    const auto coefficients = k.input("coefficients");
    auto total = k.var("total", 0.F);
    k.loop(0, coefficients.size(), [&](const Value& j) { total = total * x[k.thread()] + coefficients[j]; });
    y[k.thread()] = total;
  });
}

TEST(KernelText, IsInTheKernelsOwnNames) {
  EXPECT_EQ(to_string(horner()), R"(kernel horner, in workgroups of 256
  input x: real
  output y: real
  input coefficients: real
  var total = 0.0
  for j0 in 0 .. coefficients.size:
    total = total * x[thread] + coefficients[j0]
  y[thread] = total
)");
}

TEST(KernelText, KeepsTheOrderOfLoadsAndStoresAndOfOperators) {
  const ir::Program program = MAPPING({
    const auto old = out[0];
    out[0] = (x[0] - (x[1] - 1)) * -(k.scalar("n", DType::i32) % 2);
    k.branch(!(old > 0.5), [&] { out.atomic_add(1, old); }, [&] { out[1] = sqrt(x[2]); });
  });
  EXPECT_TRUE(mentions(to_string(program), R"(  scalar n: i32
  v0 = out[0]
  out[0] = (x[0] - (x[1] - 1.0)) * f32(-(n % 2))
  if !(v0 > 0.5):
    atomic_add(out[1], v0)
  else:
    out[1] = sqrt(x[2])
)"));
}

TEST(KernelText, ProgramsThatAreWrittenAlikeAreEqual) {
  EXPECT_EQ(horner(), horner());
  EXPECT_NE(MAPPING(out[0] = 0.0), MAPPING(out[0] = -0.0));
}

TEST(KernelValidator, NamesAValueOrAVariableOutOfScope) {
  std::optional<Value> value;
  std::optional<ir::Variable> variable;
  EXPECT_ERROR("kernel mapping: `x[j0] * 2.0` is used outside the loop or branch that computes it",
               MAPPING(k.loop(0, 3, [&](const Value& j) { value.emplace(x[j] * 2); }); out[0] = *value));
  EXPECT_ERROR("`j0` is used outside",
               MAPPING(k.loop(0, 3, [&](const Value& j) { value.emplace(j); }); out[0] = *value));
  EXPECT_ERROR(
      "the variable total is used outside the loop or branch that declares it",
      MAPPING(k.branch(x[0] > 0, [&] { variable.emplace(k.var("total", 0)); }, [&] { *variable = 1; })));
  EXPECT_ERROR("of another kernel", MAPPING(out[0] = *value));
  EXPECT_ERROR("only inside its ir::kernel call", *value + 1);
}

TEST(KernelValidator, NamesAWrongType) {
  EXPECT_ERROR("an index of out must be an integer, but `x[0]` is f32", MAPPING(out[x[0]] = 1));
  EXPECT_ERROR("a loop's bound must be an integer, but `2.5` is f32",
               MAPPING(k.loop(0, 2.5, [](const Value& /*j*/) {})));
  EXPECT_ERROR("total is i32, and cannot hold `f32(total) + x[0]`, which is f32",
               MAPPING(k.var("total", 0) += x[0]));
  EXPECT_ERROR("total is f32, and cannot hold `wide[0]`, which is f64",
               MAPPING(k.var("total", 0.F) = k.input("wide", DType::f64)[0]));
  EXPECT_ERROR("bitwise_and takes integers, but `x[0]` is f32", MAPPING(out[0] = x[0] & 1));
  EXPECT_ERROR("atomics take i32, i64 and reals, but bytes is u8",
               MAPPING(k.output("bytes", DType::u8).atomic_add(0, 1)));
}

TEST(KernelValidator, NamesAWrongDeclaration) {
  EXPECT_ERROR("the name x is declared twice", MAPPING(k.scalar("x")));
  EXPECT_ERROR("a name must be an identifier, got \"a b\"", MAPPING(k.input("a b")));
  EXPECT_ERROR("the size of tile must be positive, got 0", MAPPING(k.shared("tile", 0)));
  EXPECT_ERROR("a scalar is i32, i64, f32 or f64, but s is f16", MAPPING(k.scalar("s", DType::f16)));
  EXPECT_ERROR("kernel idle: it declares no output", ir::kernel("idle", [](Builder& /*k*/) {}));
  EXPECT_ERROR("from 1 to 1024, got 2048",
               ir::kernel("wide", [](Builder& /*k*/) {}, {.workgroup_size = 2048}));
}

TEST(KernelValidator, RefusesABarrierThatOnlySomeThreadsReach) {
  const auto wait_in = [](Builder& k, const Value& end) {
    k.loop(0, end, [&](const Value& /*j*/) { k.barrier(); });
  };
  EXPECT_ERROR("one is inside `if local < 3`", MAPPING(k.branch(k.local() < 3, [&] { wait_in(k, 2); })));
  EXPECT_ERROR("one is inside `for j0 in 0 .. rounds`", MAPPING({
                 auto rounds = k.var("rounds", 2);
                 k.branch(x[k.thread()] > 0, [&] { rounds = 3; });
                 wait_in(k, rounds);
               }));
  EXPECT_NO_THROW(MAPPING(wait_in(k, cast(x[k.workgroup()], DType::i32))));
}

TEST(KernelValidator, ALaunchIsCheckedAtTheCall) {
  const DeviceGuard on_cpu(Device("cpu"));
  const Tensor<> v = ones({4});
  const LaunchOptions options{.threads = 4, .outputs = {4}};
  EXPECT_ERROR("launch of horner: expected the inputs [x, coefficients], got 1",
               launch(horner(), {v}, options));
  EXPECT_ERROR("expected the outputs [y], got 0", launch(horner(), {v, v}, {.threads = 4}));
  EXPECT_ERROR("the number of threads is not given", launch(horner(), {v, v}, {.outputs = {4}}));
  EXPECT_ERROR("threads, got -1", launch(horner(), {v, v}, {.threads = -1, .outputs = {4}}));
  EXPECT_ERROR("sizes must not be negative", launch(horner(), {v, v}, {.threads = 1, .outputs = {-4}}));
  EXPECT_ERROR("coefficients is declared as a real, got i64", launch(horner(), {v, arange(4)}, options));
  EXPECT_ERROR("x must have fewer than 2^31 elements",
               launch(horner(), {v.expand({1 << 29, 4}), v}, options));
  EXPECT_ERROR("on one device", launch(horner(), {v, v.to(Device("cpu-nofusion"))}, options));
  EXPECT_ERROR("it reads axis 1 of x, which has the shape [4]",
               launch(MAPPING(out[0] = x.size(1)), {v}, options));
  EXPECT_ERROR("a multiple of the workgroup size 256, got 4", launch(MAPPING(k.barrier()), {v}, options));
  EXPECT_ERROR("it needs 80000 bytes of workgroup memory",
               launch(MAPPING(out[0] = k.shared("tile", 20000)[0]), {v}, options));
  EXPECT_ERROR(
      "the scalar n must be an i32, got 2.5",
      launch(MAPPING(k.scalar("n", DType::i32)), {v}, {.threads = 1, .outputs = {1}, .scalars = {2.5}}));
  EXPECT_ERROR("grad_y must have the shape of y, [4], got [5]",
               launch(ir::grad(horner(), {"y"}, {"x"}, {.seed = ir::Seed::given}), {v, v, v, ones({5})},
                      {.threads = 4}));
  const ir::Program taped = MAPPING(k.loop(0, 1 << 30, [&](const Value& /*j*/) { out[k.thread()] *= x[0]; }));
  EXPECT_ERROR("tape_out would need 4.29e+09 elements",
               launch(ir::grad(taped, {"out"}, {"x"}), {v, v}, {.threads = 4}));
}

TEST(KernelGradient, DeclaresTheForwardBuffersAsInputs) {
  const ir::Program seeded = ir::grad(horner(), {"y"}, {"coefficients", "x"}, {.seed = ir::Seed::given});
  EXPECT_EQ(seeded.inputs(), (Names{"x", "y", "coefficients", "grad_y"}));
  EXPECT_EQ(seeded.outputs(), (Names{"grad_coefficients", "grad_x"}));
  const ir::Program summed = ir::grad(horner(), {"y"}, {"coefficients"});
  EXPECT_EQ(summed.inputs(), (Names{"x", "y", "coefficients"}));
  EXPECT_TRUE(mentions(to_string(summed), "scratch grad_y: real[y.size] = ones"));
  // Only the gradient of `x` needs the totals.
  EXPECT_TRUE(mentions(to_string(seeded), "saved_total"));
  EXPECT_FALSE(mentions(to_string(summed), "saved"));
}

TEST(KernelGradient, TapesOnlyTheLoadsThatItNeeds) {
  const auto has_tape = [](const ir::Program& program) {
    return mentions(to_string(ir::grad(program, {"out"}, {"x"})), "scratch tape_out");
  };
  EXPECT_TRUE(has_tape(MAPPING(k.loop(0, x.size(), [&](const Value& j) { out[0] *= x[j]; }))));
  EXPECT_FALSE(has_tape(MAPPING(k.loop(0, x.size(), [&](const Value& j) { out[0] += x[j] * x[j]; }))));
}

TEST(KernelGradient, ListsWhatEachStatementConsumes) {
  const ir::Program program = MAPPING({
    auto a = k.var("a", 3 * x[0]);
    auto count = k.var("count", 1);
    a = a + a;
    out[count] = a;
  });
  const auto [backward, pullbacks] = ir::grad_with_pullback(program, {"out"}, {"x"});
  EXPECT_EQ(backward, ir::grad(program, {"out"}, {"x"}));
  Names lines;
  for (const auto& [id, statement, adjoint] : pullbacks)
    lines.push_back(std::to_string(id).append(": ").append(statement).append(" <- ").append(adjoint));
  EXPECT_EQ(lines, (Names{"3: out[count] = a <- take(grad_out[1])", "2: a = a + a <- take(grad_out[1])",
                          "1: count = 1 <- 0", "0: a = 3.0 * x[0] <- v0 + v0"}))
      << backward;
}

void expect_refusal(const ir::Program& program, const Names& inputs, Cause cause, const std::string& culprit,
                    const std::string& advice, const Names& outputs = {"out"}) {
  try {
    ir::grad(program, outputs, inputs);
    ADD_FAILURE() << "not refused:\n" << program;
  } catch (const ir::AutodiffError& error) {
    EXPECT_EQ(error.kind(), cause) << error.what();
    EXPECT_EQ(error.culprit(), culprit);
    EXPECT_TRUE(mentions(error.what(), culprit) && mentions(error.what(), advice)) << error.what();
  }
}

TEST(KernelGradient, NamesABufferThatIsMissingOrHoldsIntegers) {
  const ir::Program program = MAPPING(out[k.input("keys", DType::i32)[0]] = x[0]);
  expect_refusal(program, {"missing"}, Cause::buffer_not_found, "missing", "name some of [\"x\", \"keys\"]");
  expect_refusal(program, {"x"}, Cause::buffer_not_found, "x", "it has no output", {"x"});
  expect_refusal(program, {"x", "x"}, Cause::buffer_not_found, "x", "name it once");
  expect_refusal(program, {"keys"}, Cause::not_differentiable, "keys", "leave it out");
  expect_refusal(MAPPING(out[0] = cast(x[0], DType::i32) & 3), {"x"}, Cause::not_differentiable, "i32(x[0])",
                 "use floor or round");
}

TEST(KernelGradient, NamesWhatCannotRunBackward) {
  constexpr Cause cause = Cause::unsupported_statement;
  expect_refusal(MAPPING(out.atomic_exchange(0, x[0])), {"x"}, cause, "atomic_exchange(out[0], x[0])",
                 "use atomic_add");
  expect_refusal(MAPPING(out.atomic_max(0, x[0])), {"x"}, cause, "atomic_max(out[0], x[0])",
                 "use atomic_add");
  expect_refusal(MAPPING(out[1] = out.atomic_add(0, x[0])), {"x"}, cause, "atomic_add(out[0], x[0])",
                 "order of the threads");
  expect_refusal(MAPPING(out[k.output("next", DType::i32).atomic_add(0, 1)] = x[0]), {"x"}, cause,
                 "atomic_add(next[0], 1)", "a kernel of its own");
  expect_refusal(MAPPING({
                   const auto winner = k.shared("winner", 1, DType::i32);
                   winner.atomic_exchange(0, k.local());
                   k.barrier();
                   out[k.thread()] = x[winner[0]];
                 }),
                 {"x"}, cause, "atomic_exchange(winner[0], local)", "order of the threads");
  expect_refusal(MAPPING(k.loop(0, cast(x[0], DType::i32), [&](const Value& /*j*/) { out[0] *= x[1]; })),
                 {"x"}, cause, "for j0 in 0 .. i32(x[0])", "min(count, limit)");
}

TEST(KernelGradient, RefusesOnlyWhatIsOnItsPath) {
  const auto derive = [](const ir::Program& program) {
    return error_from([&] { ir::grad(program, {"out"}, {"x"}); });
  };
  EXPECT_EQ(derive(MAPPING(k.output("largest").atomic_max(0, x[0]); out[(k.thread() << 1) ^ 1] = x[0])),
            std::nullopt);
  EXPECT_EQ(derive(MAPPING(auto a = k.var(k.output("last").atomic_exchange(0, x[0])); a = x[1]; out[0] = a)),
            std::nullopt);
  EXPECT_EQ(derive(MAPPING(k.loop(0, cast(x[0], DType::i32), [&](const Value& j) { out[0] += x[j]; }))),
            std::nullopt);
  EXPECT_EQ(derive(MAPPING({
              const auto begin = cast(x[0], DType::i32);
              k.loop(begin, begin + min(cast(x[1], DType::i32), 8), [&](const Value& j) { out[0] *= x[j]; });
            })),
            std::nullopt);
}

}  // namespace
}  // namespace kiln::test
