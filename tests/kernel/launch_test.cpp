// How a kernel meets tensors, queues, captures and the other ops' gradients.
#include <thread>

#include "kernel/helpers.hpp"
#include "kiln/cpu.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(KernelLaunch);

ir::Program cube() {
  return mapping([](Builder& k, const auto& x, const auto& out) {
    const auto value = x[k.thread()];
    out[k.thread()] = value * value * value;
  });
}

ir::Program lookup() {
  return ir::kernel("lookup", [](Builder& k) {
    const auto table = k.input("table");
    const auto keys = k.input("keys", DType::i64);
    k.output("found")[k.thread()] = table[keys[k.thread()]];
  });
}

Tensor<> look_up(const Tensor<>& table, const Tensor<>& keys) {
  return launch(lookup(), {table, keys}, {.threads = keys.numel(), .outputs = {keys.shape()}})[0];
}

TEST_P(KernelLaunch, TakesAnyRealDTypeAndLayout) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    for (const Placement placement : {Placement::reversed, Placement::misaligned, Placement::gapped}) {
      Array values{{2, 2}, {1, 2, 3, -0.5}};
      const Tensor<> x = place(values, dtype, placement).require_grad();
      const Tensor<> y = map_with(cube(), x);
      const Tensor<> gradient = sum(y).backward()[x];
      EXPECT_TRUE(y.dtype() == dtype && gradient.dtype() == dtype && gradient.shape() == x.shape());
      EXPECT_TRUE(holds(y, {1, 8, 27, -0.125}));
      EXPECT_TRUE(holds(gradient, {3, 12, 27, 0.75}));
    }
  }
}

TEST_P(KernelLaunch, ComputesInF64IfAnyRealIs) {
  const ir::Program program = mapping([](Builder& k, const auto& x, const auto& out) {
    auto total = k.var(0.F);
    total += x[0] * 0.1;
    out[0] = total + k.scalar("tiny");
  });
  const LaunchOptions options{.threads = 1, .outputs = {{1, DType::f64}}, .scalars = {1e-12}};
  EXPECT_TRUE(holds(launch(program, {reals({1})}, options)[0], {0.1 + 1e-12}));
}

TEST_P(KernelLaunch, HalvesAccumulateInF32) {
  // 256 + 1 is 256 in bf16.
  const Tensor<> table = reals({1}, DType::bf16).require_grad();
  EXPECT_TRUE(holds(sum(look_up(table, zeros({1024}, {.dtype = DType::i64}))).backward()[table], {1024}));
  const ir::Program count = mapping([](Builder& k, const auto& x, const auto& out) {
    k.loop(0, 1024, [&](const Value& /*j*/) { out[0] += x[0]; });
  });
  EXPECT_TRUE(holds(map_with(count, table), {1024}));
}

TEST_P(KernelLaunch, OutputsStartAsZerosAndMayBeEmpty) {
  static_cast<void>(full({64}, nan).to_vector<float>());
  EXPECT_TRUE(holds(launch(cube(), {reals({2, 3})}, {.threads = 1, .outputs = {3}})[0], {8, 0, 0}));
  EXPECT_TRUE(holds(launch(cube(), {reals({2, 3})}, {.threads = 0, .outputs = {2}})[0], {0, 0}));
  const Tensor<> empty = zeros({0, 3}).require_grad();
  EXPECT_EQ(sum(map_with(cube(), empty)).backward()[empty].shape(), empty.shape());
  EXPECT_TRUE(holds(map_with(cube(), tensor(2.F)), {8}));
}

TEST_P(KernelLaunch, AnIndexOutOfRangeIsReportedAndTheDeviceGoesOn) {
  const Tensor<> table = reals({1, 2, 3});
  const auto read = [&](const Tensor<>& from, double key) {
    return (look_up(from, reals({0, key}, DType::i64)) + 1).to_vector<float>();
  };
  EXPECT_ERROR("launch of lookup: index 3 is out of range for table, which has 3 elements", read(table, 3));
  EXPECT_ERROR("index -1 is out of range for table", read(table, -1));
  EXPECT_ERROR("out of range for table", read(table, 0x1p32));
  EXPECT_ERROR("for table, which has 0 elements", read(zeros({0}), 0));
  EXPECT_ERROR("index 2 is out of range for out, which has 2",
               launch(cube(), {table}, {.threads = 3, .outputs = {2}})[0].to_vector<float>());
  EXPECT_EQ(read(table, 2), (std::vector<float>{2, 4}));
}

TEST_P(KernelLaunch, NoKindOfAccessReachesForeignMemory) {
  const Tensor<> neighbour = ones({64}) + 0;
  sync(device());
  for (const std::string target : {"out", "tile"}) {
    for (const bool is_atomic : {false, true}) {
      const ir::Program program = mapping([&](Builder& k, const auto& x, const auto& out) {
        const auto tile = k.shared("tile", 4);
        const auto index = cast(x[0], DType::i32) * (k.thread() - 128);
        const ir::Output& memory = target == "out" ? out : tile;
        is_atomic ? static_cast<void>(memory.atomic_add(index, 7)) : (memory[index] = 7);
        out[0] = tile[0];
      });
      EXPECT_ERROR("is out of range for " + target,
                   launch(program, {reals({64})}, {.threads = 256, .outputs = {4}})[0].to_vector<float>());
    }
  }
  EXPECT_TRUE(holds(sum(neighbour), {64}));
}

TEST_P(KernelLaunch, EachRealOutputHasItsOwnGradient) {
  const ir::Program program = ir::kernel("several", [](Builder& k) {
    const auto x = k.input("x")[k.thread()];
    k.output("is_large", DType::boolean)[k.thread()] = x > 1;
    k.output("square")[k.thread()] = x * x;
    k.output("product")[k.thread()] = x * k.input("y")[k.thread()];
  });
  const Tensor<> x = reals({1, 2}).require_grad();
  const Tensor<> y = reals({5, 7}).require_grad();
  const std::vector<Tensor<>> results = launch(program, {x, 2 * y}, {.threads = 2, .outputs = {2, 2, 2}});
  EXPECT_TRUE(holds(results[0], {0, 1}) && !results[0].requires_grad());
  EXPECT_TRUE(holds(sum(results[1]).backward({.retain_graph = true})[x], {2, 4}));
  EXPECT_TRUE(holds(sum(results[2]).backward({.retain_graph = true, .inputs = {y}})[y], {2, 4}));
  const Tensor<> loss = sum(results[1] + 10 * results[2]);
  EXPECT_TRUE(holds(loss.backward()[x], {102, 144}));
  EXPECT_ERROR("an earlier backward freed what several saved", loss.backward());
}

TEST_P(KernelLaunch, ASecondDerivativeIsRefused) {
  const Tensor<> x = reals({2}).require_grad();
  const Tensor<> slope = sum(map_with(cube(), x)).backward({.create_graph = true})[x];
  EXPECT_TRUE(holds(slope, {12}));
  EXPECT_ERROR("it is itself a derived gradient", sum(slope).backward());
}

TEST_P(KernelLaunch, TakesPartInCheckpoints) {
  const Tensor<> x = reals({1, 2}).require_grad();
  const auto function = [](const Tensor<>& given) { return map_with(cube(), given + 1); };
  EXPECT_TRUE(holds(sum(checkpoint(function, x)).backward()[x], {12, 27}));
  const CheckpointingGuard balanced(checkpointing::Balanced{});
  EXPECT_TRUE(holds(sum(function(x)).backward()[x], {12, 27}));
}

TEST_P(KernelLaunch, TrainsInACapture) {
  nn::Parameter<> table(reals({1, 2, 3}));
  optim::Sgd<> optimizer({table.cell()}, {.lr = 1});
  auto step = capture([&](const Tensor<>& keys) {
    Tensor<> loss = sum(look_up(table.value(), keys));
    optimizer.step(loss.backward());
    return loss;
  });
  const std::int64_t graphs = settled_stats().graphs_launched;
  EXPECT_TRUE(holds(step(reals({0, 0}, DType::i64)), {2}));
  EXPECT_TRUE(holds(step(reals({0, 2}, DType::i64)), {2}));
  EXPECT_TRUE(holds(step(reals({1, 2}, DType::i64)), {4}));
  EXPECT_TRUE(holds(table.value(), {-2, 1, 1}));
  const bool has_graphs = !GetParam().starts_with("cpu") && GetParam() != "toy";
  EXPECT_EQ(settled_stats().graphs_launched > graphs, has_graphs);
  EXPECT_ERROR("index 9 is out of range for table", step(reals({1, 9}, DType::i64)).item<float>());
}

TEST_P(KernelLaunch, AnElementWiseGradientIsOneKernelThatIsCompiledOnce) {
  const ir::Program backward = ir::grad(cube(), {"out"}, {"x"}, {.seed = ir::Seed::given});
  const auto run = [&](int size) {
    const Tensor<> x = reals(Numbers(size, 2));
    const Stats before = settled_stats();
    const Tensor<> gradient = launch(backward, {x, x, x}, {.threads = size})[0];
    EXPECT_EQ(settled_stats().kernels_launched, before.kernels_launched + 1);
    EXPECT_TRUE(holds(gradient, Numbers(size, 24)));
    return settled_stats().kernels_compiled;
  };
  const std::int64_t compiled = run(300);
  EXPECT_EQ(run(7), compiled);
}

TEST_P(KernelLaunch, IsDeterministicOrSaysWhyNot) {
  const ir::Program row_sums = mapping([](Builder& k, const auto& x, const auto& out) {
    k.loop(k.thread() * x.size(1), (k.thread() + 1) * x.size(1),
           [&](const Value& j) { out[k.thread()] += x[j] * x[j]; });
  });
  const Tensor<> x = full({300, 20}, 3).to(DType::f32).require_grad();
  const Tensor<> weights = randn({100000});
  const auto scatter = [&] {
    return look_up(x, zeros({100000}, {.dtype = DType::i64})).backward(weights)[x].to_vector<float>();
  };
  set_deterministic(true);
  EXPECT_TRUE(holds(sum(launch(row_sums, {x}, {.threads = 300, .outputs = {300}})[0]).backward()[x],
                    Numbers(6000, 6)));
  if (GetParam().starts_with("cpu") || GetParam() == "toy") {
    EXPECT_EQ(scatter(), scatter());
  } else {
    EXPECT_ERROR("set_deterministic(true) is in force", scatter());
  }
  set_deterministic(false);
}

TEST(KernelOnCpu, WaitsInTheQueueAndNeedsNoAutodiff) {
  using Fused = Fusion<Cpu>;
  const Tensor<Fused> x = tensor<Fused>({1.F, 2.F});
  const std::int64_t before = stats(CpuDevice{}).kernels_launched;
  const Tensor<Fused> y = launch(cube(), {x + 1}, {.threads = 2, .outputs = {2}})[0];
  EXPECT_EQ(stats(CpuDevice{}).kernels_launched, before);
  EXPECT_EQ(y.to_vector<float>(), (std::vector<float>{8, 27}));
}

TEST(KernelOnCpu, ThreadsMayWriteAndDifferentiateKernelsAtOnce) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([i] {
      const DeviceGuard on_cpu(Device("cpu"));
      const Tensor<> x = reals({1}).require_grad();
      const ir::Program scale =
          mapping([&](Builder& /*k*/, const auto& in, const auto& out) { out[0] = in[0] * (i / 2 + 2); });
      EXPECT_TRUE(holds(sum(map_with(scale, x)).backward()[x], {i < 2 ? 2.0 : 3.0}));
    });
  }
}

}  // namespace
}  // namespace kiln::test
