// What each part of the kernel language computes, on every device.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernel/helpers.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(KernelLanguage);

/// What one thread computes from the integers `n`, which the compiler does not know.
Tensor<> integers_from(const Numbers& n, const std::function<std::vector<Value>(const ir::Input&)>& compute) {
  int count = 0;
  const ir::Program program = ir::kernel("integers", [&](Builder& k) {
    const auto given = k.input("n", DType::i32);
    const auto out = k.output("out", DType::i64);
    for (const Value& value : compute(given)) out[count++] = value;
  });
  return launch(program, {reals(n, DType::i32)}, {.threads = 1, .outputs = {count}})[0];
}

TEST_P(KernelLanguage, KnowsItsThreadsSizesAndScalars) {
  const auto write = [](Builder& k) {
    const auto x = k.input("x");
    const auto out = k.output("out");
    const auto scale = k.scalar("scale");
    const auto shift = k.scalar("shift", DType::i64);
    out[k.thread()] = 100 * k.workgroup() + k.local();
    k.branch(k.thread() == 0, [&] {
      for (int i = 0;
           const Value& value : {k.threads(), x.size(), x.size(0), x.size(-1), out.size(), scale * shift})
        out[k.threads() + i++] = value;
    });
  };
  const ir::Program program = ir::kernel("places", write, {.workgroup_size = 3});
  EXPECT_TRUE(holds(launch(program, {ones({2, 5})}, {.threads = 5, .outputs = {12}, .scalars = {0.5, 7}})[0],
                    {0, 1, 2, 100, 101, 5, 10, 2, 5, 12, 3.5, 0}));
}

TEST_P(KernelLanguage, ALoadHappensWhereItIsWrittenAndACopyIsAnotherVariable) {
  const ir::Program program = mapping([](Builder& k, const auto& x, const auto& out) {
    out[0] = x[0];
    const auto before = out[0];
    out[0] += 10;
    out[1] = before;
    out[2] = out[0];
    auto a = k.var(x[0]);
    auto b = a;
    const Value first = a;
    a *= 2;
    b = b + a;
    out[3] = a;
    out[4] = b;
    out[5] = first;
  });
  EXPECT_TRUE(holds(launch(program, {reals({3})}, {.threads = 1, .outputs = {6}})[0], {13, 3, 13, 6, 9, 3}));
}

TEST_P(KernelLanguage, BranchesAndLoopsDifferBetweenThreads) {
  const ir::Program program = mapping([](Builder& k, const auto& x, const auto& out) {
    auto total = k.var(0);
    k.loop(1, cast(x[k.thread()], DType::i64), [&](const Value& j) {
      k.branch(j % 2 == 0, [&] { total += 100; }, [&] { total += cast(j, DType::i32); });
    });
    out[k.thread()] = total;
  });
  EXPECT_TRUE(holds(map_with(program, reals({6, -2, 1, 2, 4})), {209, 0, 0, 1, 104}));
}

TEST_P(KernelLanguage, LoopsTakeAnyStep) {
  const ir::Program program = mapping([](Builder& k, const auto& x, const auto& out) {
    auto digits = k.var(0);
    const auto step = cast(x[k.thread()], DType::i32);
    k.loop(select(step < 0, 8, 1), select(step < 0, 2, 8), step,
           [&](const Value& j) { digits = 10 * digits + j; });
    out[k.thread()] = digits;
  });
  EXPECT_TRUE(holds(map_with(program, reals({3, 7, 0, -3, -4})), {147, 1, 0, 85, 84}));
}

TEST_P(KernelLanguage, IntegersAreThoseOfCppButWrap) {
  const double most = std::numeric_limits<std::int32_t>::max();
  const auto compute = [](const ir::Input& n) -> std::vector<Value> {
    return {n[0] / n[1],
            n[0] % n[1],
            floor_divide(n[0], n[1]),
            remainder(n[0], n[1]),
            n[0] / (n[1] - 2),
            n[0] & 12,
            n[0] | n[1],
            n[0] ^ 1,
            ~n[0],
            n[1] << 3,
            n[0] >> 1,
            n[2] + 1 > n[2],
            n[2] * n[1],
            n[2] + (std::int64_t{1} << 32),
            cast(n[0], DType::u8),
            (n[0] < 0 && n[1] > 0) + (n[0] > 0 || !n[1]),
            fma(n[0], n[1], 1),
            pow(n[1], 10)};
  };
  EXPECT_TRUE(holds(integers_from({-7, 2, most}, compute),
                    {-3, -1, -4, 1, 0, 8, -5, -8, 6, 16, -4, 0, -2, most + 0x1p32, 249, 1, -13, 1024}));
}

TEST_P(KernelLanguage, CastsRoundAsTensorsDo) {
  const Tensor<> x = reals({1.001, -2.7, 300.5, 0});
  for (const DType dtype : all_dtypes) {
    const ir::Program program = mapping(
        [&](Builder& k, const auto& in, const auto& out) { out[k.thread()] = cast(in[k.thread()], dtype); });
    EXPECT_TRUE(holds(map_with(program, x), x.to(dtype).to_vector<double>())) << dtype;
  }
}

TEST_P(KernelLanguage, FmaRoundsOnceAndNothingElseIsContracted) {
  const ir::Program program = mapping([](Builder& /*k*/, const auto& x, const auto& out) {
    out[0] = x[0] * x[0] + x[1];
    out[1] = fma(x[0], x[0], x[1]);
  });
  const auto got =
      launch(program, {reals({1 + 0x1p-12, -1})}, {.threads = 1, .outputs = {2}})[0].to_vector<double>();
  EXPECT_EQ(got[0], 0x1p-11);
  EXPECT_NEAR(got[1], 0x1p-11 + 0x1p-24, device().info().is_software ? 0x1p-24 : 0);
}

// Each is written as the same call on a tensor and on a kernel's value.
#define FUNCTION(call) {#call, [](auto a, auto b) { return static_cast<void>(b), call; }}

struct Function {
  template <class Generic>
  Function(std::string text, Generic generic)
      : name(std::move(text)), of_tensors(generic), of_values(generic) {}

  std::string name;
  std::function<Tensor<>(Tensor<>, Tensor<>)> of_tensors;
  std::function<Value(Value, Value)> of_values;
};

TEST_P(KernelLanguage, FunctionsAndTheirGradientsAreThoseOfTensors) {
  // clang-format off
  const std::vector<Function> functions = {
      FUNCTION(abs(a - b)), FUNCTION(sign(a) * b), FUNCTION(floor(4 * a) + b), FUNCTION(ceil(4 * a) + b),
      FUNCTION(round(4 * a) + b), FUNCTION(trunc(4 * a) + b), FUNCTION(sqrt(a)), FUNCTION(rsqrt(a)), FUNCTION(exp(a)),
      FUNCTION(exp2(a)), FUNCTION(expm1(a)), FUNCTION(log(a)), FUNCTION(log2(a)), FUNCTION(log10(a)), FUNCTION(log1p(a)),
      FUNCTION(sin(a)), FUNCTION(cos(a)), FUNCTION(tan(a)), FUNCTION(asin(a)), FUNCTION(acos(a)), FUNCTION(atan(a)),
      FUNCTION(sinh(a)), FUNCTION(cosh(a)), FUNCTION(tanh(a)), FUNCTION(asinh(a)), FUNCTION(acosh(a + 1)),
      FUNCTION(atanh(a)), FUNCTION(erf(a)), FUNCTION(erfc(a)), FUNCTION(isnan(a) + b), FUNCTION(relu(a - b)),
      FUNCTION(sigmoid(a)), FUNCTION(logsigmoid(a)), FUNCTION(silu(a)), FUNCTION(gelu(a)), FUNCTION(pow(a, b)),
      FUNCTION(atan2(a, b)), FUNCTION(logaddexp(a, b)), FUNCTION(floor_divide(a, b) + b), FUNCTION(remainder(a, b)),
      FUNCTION(a % b), FUNCTION(-a / b), FUNCTION(clamp(a, b * b, b)), FUNCTION(lerp(a, b, a * b))};
  // clang-format on
  const auto count = std::ssize(functions);
  const ir::Program program = ir::kernel("functions", [&](Builder& k) {
    const auto a = k.input("a");
    const auto b = k.input("b");
    const auto out = k.output("out");
    for (int i = 0; i < count; ++i) {
      const auto at = i * k.threads() + k.thread();
      out[at] = functions[i].of_values(a[at], b[at]);
    }
  });
  Rng rng(1);
  const Tensor<> a = to_tensor(rng.array({count, 8}, 0.1, 0.9)).require_grad();
  const Tensor<> b = to_tensor(rng.array({count, 8}, 0.1, 0.9)).require_grad();
  const Tensor<> got = launch(program, {a, b}, {.threads = 8, .outputs = {a.shape()}})[0];
  const Gradients gradients = sum(got).backward();

  const auto on_cpu = [](const Tensor<>& x) { return x.detach().to(Device("cpu")); };
  for (int i = 0; i < count; ++i) {
    const Tensor<> first = on_cpu(a[i]).require_grad();
    const Tensor<> second = on_cpu(b[i]).require_grad();
    const Tensor<> want = functions[i].of_tensors(first, second);
    const Gradients slopes = sum(want + 0 * first + 0 * second).backward();
    EXPECT_TRUE(holds_about(got[i], want.to_vector<double>())) << functions[i].name;
    EXPECT_TRUE(holds_about(gradients[a][i], slopes[first].to_vector<double>())) << functions[i].name;
    EXPECT_TRUE(holds_about(gradients[b][i], slopes[second].to_vector<double>())) << functions[i].name;
  }
}

TEST_P(KernelLanguage, AtomicsLoseNoUpdate) {
  constexpr int threads = 700;
  for (const DType dtype : {DType::i32, DType::i64, DType::f32, DType::f64}) {
    const ir::Program program = ir::kernel("atomics", [&](Builder& k) {
      const auto out = k.output("out", dtype);
      const auto tickets = k.output("tickets", dtype);
      const auto i = k.thread();
      out.atomic_add(0, i);
      out.atomic_add(1 + i % 2, 1);
      out.atomic_min(3, 5 - i);
      out.atomic_max(4, i);
      tickets[i] = out.atomic_add(5, 1);
      out.atomic_add(6, out.atomic_exchange(7, i + 1));
    });
    const std::vector<Tensor<>> results = launch(program, {}, {.threads = threads, .outputs = {8, threads}});
    const Tensor<>& out = results[0];
    EXPECT_TRUE(holds(out.slice(0, 0, 6), {699 * 350, 350, 350, -694, 699, threads})) << dtype;
    EXPECT_TRUE(holds(sum(out.slice(0, 6, 8)), {701 * 350})) << dtype;
    EXPECT_TRUE(holds(sort(results[1]).values, arange(threads).to_vector<double>())) << dtype;
  }
}

TEST_P(KernelLanguage, WorkgroupMemoryStartsAsZerosAndTakesAtomics) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto write = [](Builder& k, const auto& x, const auto& out) {
      const auto bins = k.shared("bins", 100);
      const auto counts = k.shared("counts", 1, DType::i32);
      bins.atomic_add(99 * (k.local() % 2), x[k.thread()]);
      counts.atomic_max(0, k.local());
      k.barrier();
      out[k.thread()] = bins[33 * k.local()] + 100 * counts[0];
    };
    EXPECT_TRUE(holds(map_with(mapping(write, {.workgroup_size = 4}), reals({1, 2, 3, 4, 5, 6, 7, 8}, dtype)),
                      {304, 300, 300, 306, 312, 300, 300, 314}));
  }
}

TEST_P(KernelLanguage, ABarrierAlsoOrdersOutputs) {
  const ir::Program program = mapping([](Builder& k, const auto& x, const auto& out) {
    out[k.thread()] = x[k.thread()];
    k.loop(0, 3, [&](const Value& /*round*/) {
      k.barrier();
      const auto neighbour = out[k.thread() - k.local() + (k.local() + 65) % 256];
      k.barrier();
      out[k.thread()] = neighbour;
    });
  });
  const Tensor<> x = arange(1024.0).reshape({4, 256});
  EXPECT_TRUE(holds(map_with(program, x), roll(x, -195, 1).to_vector<double>()));
}

TEST_P(KernelLanguage, NamesMayBeKeywordsOfOtherLanguages) {
  const ir::Program program = ir::kernel("__global__", [](Builder& k) {
    const auto in = k.input("float");
    k.output("gl_Position")[0] = in[0] * k.var("größe", k.scalar("report"));
  });
  EXPECT_TRUE(holds(launch(program, {reals({2})}, {.threads = 1, .outputs = {1}, .scalars = {3}})[0], {6}));
}

}  // namespace
}  // namespace kiln::test
