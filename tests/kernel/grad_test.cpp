// Programs for which a plain walk backward through the statements gives a wrong gradient.
#include <cmath>

#include "kernel/helpers.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(KernelGrad,
              (std::vector<std::string>{"cpu", "general", "toy", "cuda", "vulkan", "vulkan-limited"}));

/// Runs the forward program, and then the backward one for the sum of `out`. Each output has `size` elements.
std::vector<Tensor<>> gradients(const ir::Program& program, std::vector<Tensor<>> inputs,
                                std::int64_t threads, std::int64_t size) {
  const LaunchOptions options{.threads = threads,
                              .outputs = std::vector<LaunchOptions::Output>(program.outputs().size(), size)};
  for (const Tensor<>& output : launch(program, inputs, options)) inputs.push_back(output);
  return launch(ir::grad(program, {"out"}, program.inputs()), inputs, {.threads = threads});
}

template <class Write>
Tensor<> dx(const Numbers& x, const Write& write, std::int64_t threads = 1, std::int64_t size = 4) {
  return gradients(mapping(write), {reals(x)}, threads, size)[0];
}

void expect_finite_differences(const ir::Program& program, std::int64_t inputs, std::int64_t threads,
                               std::int64_t size) {
  const Tensor<> x = to_tensor(Rng(1).array({inputs}), DType::f64).require_grad();
  const auto run = [&](const Tensor<>& given) {
    return launch(program, {given}, {.threads = threads, .outputs = {size}})[0];
  };
  EXPECT_EQ(error_from([&] { gradcheck(run, {x}, {.atol = 1e-7, .rtol = 1e-6}); }), std::nullopt) << program;
}

TEST_P(KernelGrad, IterationsRunInReverse) {
  const auto write = [](Builder& k, const auto& x, const auto& out) {
    const auto b = k.output("b");
    b[0] = x[0];
    k.loop(0, 3, [&](const Value& j) { b[j + 1] = 2 * b[j]; });
    out[0] = b[3];
  };
  EXPECT_TRUE(holds(dx({5}, write), {8}));
}

TEST_P(KernelGrad, AnOverwrittenValueHasNone) {
  const ir::Program program = ir::kernel("overwrite", [](Builder& k) {
    auto a = k.var(k.input("x")[0]);
    a = k.input("y")[0];
    k.output("out")[0] = a;
  });
  const std::vector<Tensor<>> both = gradients(program, {reals({2}), reals({3})}, 1, 1);
  EXPECT_TRUE(holds(both[0], {0}) && holds(both[1], {1}));
}

TEST_P(KernelGrad, ASumPassesItToEachTerm) {
  const auto write = [](Builder& k, const auto& x, const auto& out) {
    auto s = k.var(0.F);
    k.loop(0, 3, [&](const Value& j) { s = s + x[j]; });
    out[0] = s;
  };
  EXPECT_TRUE(holds(dx({4, 5, 6}, write), {1, 1, 1}));
}

TEST_P(KernelGrad, AReassignedVariableStartsAfresh) {
  const auto write = [](Builder& k, const auto& x, const auto& out) {
    auto a = k.var(0.F);
    k.loop(0, 3, [&](const Value& j) {
      a = x[j];
      out[j] = a;
    });
  };
  EXPECT_TRUE(holds(dx({4, 5, 6}, write), {1, 1, 1}));
}

TEST_P(KernelGrad, AProductWithAZeroIsNotDivided) {
  const auto in_a_variable = [](Builder& k, const auto& x, const auto& out) {
    auto p = k.var(1.F);
    k.loop(0, 3, [&](const Value& j) { p = p * x[j]; });
    out[0] = p;
  };
  const auto in_memory = [](Builder& k, const auto& x, const auto& out) {
    out[0] = 1;
    k.loop(0, x.size(), [&](const Value& j) { out[0] *= x[j]; });
  };
  EXPECT_TRUE(holds(dx({3, 0, 5}, in_a_variable), {0, 15, 0}));
  EXPECT_TRUE(holds(dx({3, 0, 5}, in_memory), {0, 15, 0}));
}

TEST_P(KernelGrad, LocalsAreComputedAgain) {
  const auto write = [](Builder& k, const auto& x, const auto& out) {
    const auto a = k.var(x[0]);
    out[0] = a * a;
  };
  EXPECT_TRUE(holds(dx({3}, write), {6}));
}

TEST_P(KernelGrad, ThreadsThatReadOneElementDoNotRace) {
  const auto write = [](Builder& k, const auto& x, const auto& out) { out[k.thread()] = x[k.thread() % 2]; };
  EXPECT_TRUE(holds(dx({1, 2}, write, 1000, 1000), {500, 500}));
  // These overlap by one element.
  const auto pairs = [](Builder& k, const auto& x, const auto& out) {
    out[k.thread()] = x[2 * k.thread()] + x[2 * k.thread() + 2];
  };
  EXPECT_TRUE(holds(dx(Numbers(7), pairs, 3), {1, 0, 2, 0, 2, 0, 1}));
}

TEST_P(KernelGrad, ThreadsThatStoreOneValueCountOnce) {
  const auto write = [](Builder& /*k*/, const auto& x, const auto& out) { out[0] = x[0] * x[0]; };
  EXPECT_TRUE(holds(dx({3}, write, 200), {6}));
}

TEST_P(KernelGrad, AnOutputMayBeUpdatedInPlace) {
  const auto doubled = [](Builder& k, const auto& x, const auto& out) {
    out[k.thread()] = x[k.thread()];
    out[k.thread()] = 2 * out[k.thread()];
  };
  const auto squared = [](Builder& k, const auto& x, const auto& out) {
    out[k.thread()] = x[k.thread()];
    for (int round = 0; round < 2; ++round) out[k.thread()] *= out[k.thread()];
  };
  EXPECT_TRUE(holds(dx({1, 2}, doubled, 2), {2, 2}));
  EXPECT_TRUE(holds(dx({1, 2}, squared, 2), {4, 32}));
}

TEST_P(KernelGrad, ATieSharesIt) {
  EXPECT_TRUE(
      holds(dx({3}, [](Builder& /*k*/, const auto& x, const auto& out) { out[0] = min(x[0], x[0]); }), {1}));
}

TEST_P(KernelGrad, ADroppedValueGivesNoNaN) {
  const auto selected = [](Builder& k, const auto& x, const auto& out) {
    out[k.thread()] = select(x[k.thread()] > 0, log(x[k.thread()]), 0);
  };
  const auto overwritten = [](Builder& k, const auto& x, const auto& out) {
    out[k.thread()] = 2 * sqrt(x[k.thread()]);
    k.branch(x[k.thread()] <= 0, [&] { out[k.thread()] = 0; });
  };
  EXPECT_TRUE(holds(dx({0, -1, 4}, selected, 3), {0, 0, 0.25}));
  EXPECT_TRUE(holds(dx({0, -1, 4}, overwritten, 3), {0, 0, 0.5}));
  EXPECT_TRUE(
      holds(dx(
                {0, nan},
                [](Builder& k, const auto& x, const auto& out) { out[k.thread()] = log(x[k.thread()]); }, 2),
            {inf, nan}));
}

TEST_P(KernelGrad, PassesThroughWorkgroupMemory) {
  const auto write = [](Builder& k, const auto& x, const auto& out) {
    const auto shared = k.shared("shared", 4);
    shared[k.local()] = x[k.thread()];
    k.barrier();
    out[k.thread()] = shared[(k.local() + 1) % 4] * x[k.thread()];
  };
  const ir::Program program = mapping(write, {.workgroup_size = 4});
  expect_finite_differences(program, 8, 8, 8);
  const ir::Program backward = ir::grad(program, {"out"}, {"x"});
  EXPECT_EQ(backward.workgroup_size(), 4);
  EXPECT_TRUE(mentions(to_string(backward), "barrier"));
}

TEST_P(KernelGrad, PassesThroughATreeOfProductsAndAnAtomicSum) {
  const auto write = [](Builder& k, const auto& x, const auto& out) {
    const auto tree = k.shared("tree", 64);
    auto stride = k.var(32);
    tree[k.local()] = 1 + 0.2 * x[k.thread() % x.size()];
    k.loop(0, 6, [&](const Value& /*level*/) {
      k.barrier();
      k.branch(k.local() < stride, [&] { tree[k.local()] *= tree[k.local() + stride]; });
      stride /= 2;
    });
    k.branch(k.local() == 0, [&] { out.atomic_add(0, tree[0]); });
  };
  expect_finite_differences(mapping(write, {.workgroup_size = 64}), 11, 128, 1);
}

TEST_P(KernelGrad, FollowsTheBranchThatWasTaken) {
  const auto write = [](Builder& k, const auto& x, const auto& out) {
    auto a = k.var(x[k.thread()]);
    k.branch(a > 0, [&] { a = -2 * a; }, [&] { a = -3 * a; });
    out[k.thread()] = a;
  };
  EXPECT_TRUE(holds(dx({1, -1}, write, 2), {-2, -3}));
}

TEST_P(KernelGrad, IntegersMayDependOnTheInputs) {
  const auto interpolated = [](Builder& /*k*/, const auto& x, const auto& out) {
    const auto cell = cast(floor(x[0]), DType::i32) & 3;
    out[0] = lerp(x[cell], x[cell + 1], x[0] - cell) + detach(x[3]);
  };
  EXPECT_TRUE(holds(dx({1.25, 10, 30, 7}, interpolated), {20, 0.75, 0.25, 0}));
}

TEST_P(KernelGrad, LongLoopsCarryTheirState) {
  // lavapipe allows a thread 65,535 iterations in all.
  const int steps = device().info().is_software ? 5000 : 10000;
  const Array x = Rng(2).array({steps}, -0.01, 0.01);
  // h = h + x[j] * cos(h), whose slopes neither vanish nor explode.
  Numbers states{0};
  for (const double value : x.values) states.push_back(states.back() + value * std::cos(states.back()));
  Numbers want(steps);
  double slope = 1;
  for (int j = steps; j-- > 0; slope *= 1 - x.values[j] * std::sin(states[j]))
    want[j] = slope * std::cos(states[j]);

  const auto in_a_variable = [](Builder& k, const auto& in, const auto& out) {
    auto h = k.var(0.F);
    // The host cannot know this bound.
    k.loop(0, in.size() + cast(in[0], DType::i32), [&](const Value& j) { h += in[j] * cos(h); });
    out[0] = h;
  };
  const auto in_memory = [](Builder& k, const auto& in, const auto& out) {
    k.loop(0, in.size(), [&](const Value& j) { out[0] += in[j] * cos(out[0]); });
  };
  for (const ir::Program& program : {mapping(in_a_variable), mapping(in_memory)})
    EXPECT_TRUE(
        is_near(Array::of(gradients(program, {to_tensor(x, DType::f64)}, 1, 1)[0]), {{steps}, want}, 1e-11));
}

TEST_P(KernelGrad, ReadsTheCallersGradientAndLeavesItAlone) {
  const ir::Program program =
      mapping([](Builder& k, const auto& x, const auto& out) { out[1 - k.thread()] = 3 * x[k.thread()]; });
  const ir::Program backward = ir::grad(program, {"out"}, {"x"}, {.seed = ir::Seed::given});
  const Tensor<> x = reals({1, 2});
  const Tensor<> seed = reals({10, 100});
  for (int round = 0; round < 2; ++round)
    EXPECT_TRUE(holds(launch(backward, {x, x, seed}, {.threads = 2})[0], {300, 30}));
  EXPECT_TRUE(holds(seed, {10, 100}));
}

}  // namespace
}  // namespace kiln::test
