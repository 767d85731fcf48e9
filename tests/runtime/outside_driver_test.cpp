// What the engine promises a driver that is written against the public interface.
#include <atomic>
#include <cmath>
#include <thread>

#include "cpu/driver.hpp"
#include "kiln/cpu.hpp"
#include "kiln/ir/evaluate.hpp"
#include "kiln/ops/definition.hpp"
#include "kiln/tensor/blob.hpp"
#include "ops/operators.hpp"
#include "runtime/rehearsal.hpp"
#include "runtime/stack.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

/// Works at once, but says that its work has ended only when a test lets it, or after a `sync`.
class LaggingDriver final : public Driver {
 public:
  static inline int ended = 0;
  static inline int marked = 0;
  static inline int syncs = 0;
  static inline int flushes = 0;
  static inline std::atomic<int> compiled = 0;
  /// Kernels do not load until some memory is released.
  static inline bool is_full = false;

  explicit LaggingDriver(int subgroup_size) : subgroup_size_(subgroup_size) {}

  DeviceTraits traits() const override {
    return {.name = "lagging", .memory_bytes = 1 << 28, .subgroup_size = subgroup_size_};
  }
  std::byte* allocate(std::size_t bytes) override { return host_->allocate(bytes); }
  void release(std::byte* address, std::size_t bytes) noexcept override {
    is_full = false;
    host_->release(address, bytes);
  }
  void upload(std::span<const std::byte> source, std::byte* target) override {
    host_->upload(source, target);
  }
  void download(const std::byte* source, std::span<std::byte> target) override {
    host_->download(source, target);
  }
  std::unique_ptr<Kernel> compile(const ir::DeviceProgram& program) override {
    if (is_full) throw OutOfMemory("no room for a kernel");
    ++compiled;
    return host_->compile(program);
  }

  std::int64_t compilations() const override { return compiled; }

  void sync() override {
    ++syncs;
    ended = marked;
  }
  void flush() override { ++flushes; }
  void add_counters(Stats& stats) const override { stats.submissions = flushes; }
  std::unique_ptr<Completion> mark_completion() override { return std::make_unique<Mark>(); }
  bool can_read(const std::byte* /*address*/, std::size_t bytes) const override { return bytes <= 16; }

  /// An integer product gives a stride of its left factor, to show who ran it.
  bool overrides(const ops::Call& call, std::span<const View> inputs) const override {
    return std::holds_alternative<ops::Matmul>(call.op) && inputs[0].spec.dtype == DType::i64;
  }
  void run_override(const ops::Call& /*call*/, std::span<const View> inputs,
                    std::span<const View> results) override {
    *reinterpret_cast<std::int64_t*>(results[0].address) = inputs[0].strides[1];
  }

 private:
  struct Mark final : Completion {
    bool is_reached() const override { return ended >= number; }
    void wait() const override { ended = std::max(ended, number); }

    int number = ++marked;
  };

  int subgroup_size_;
  std::unique_ptr<Driver> host_ = detail::cpu::make_driver();
};

struct Lagging;

struct LaggingDevice {
  using Backend = Lagging;

  int subgroup_size = 1;

  friend bool operator==(const LaggingDevice&, const LaggingDevice&) = default;
};

struct Lagging : EngineBackend<Lagging, LaggingDevice> {
  static inline std::atomic<int> starts = 0;

  static std::string name(const Device& /*device*/) { return "lagging"; }
  // Names that a backend's author may well choose, and that mean nothing to Kiln.
  struct Graph {};
  static int engine(const Device& /*device*/) { return 0; }
  static void flush(const Device& /*device*/) { ADD_FAILURE() << "taken for a hook"; }

  static std::unique_ptr<Driver> make_driver(const Device& device) {
    if (device.subgroup_size == 2) ++starts;
    return std::make_unique<LaggingDriver>(device.subgroup_size);
  }
};

static_assert(!Differentiable<Lagging>);

TEST(OutsideDriver, IsMadeOnceForEachDevice) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) thread = std::jthread([] { stats(LaggingDevice{2}); });
  threads.clear();
  EXPECT_EQ(Lagging::starts, 1);
  EXPECT_ERROR("lagging: expected a power of two as the subgroup size, got 3", stats(LaggingDevice{3}));
}

TEST(OutsideDriver, ReleasesWaitForTheDeviceAndTheCallerDoesNot) {
  const float value = 1;
  std::vector<int> released;
  const auto use = [&](int number) {
    return from_blob<Lagging>(&value, {1}, {.release = [&, number] { released.push_back(number); }}) * 2;
  };
  const int syncs = LaggingDriver::syncs;
  const Blob first = to_blob(use(1));
  const Tensor<Lagging> second = use(2);
  EXPECT_FALSE(first.is_ready());
  EXPECT_TRUE(released.empty());

  first.wait();
  const Tensor<Lagging> third = use(3);
  EXPECT_EQ(released, std::vector{1});
  EXPECT_EQ(LaggingDriver::syncs, syncs);
  sync(LaggingDevice{});
  EXPECT_EQ(released, (std::vector{1, 2, 3}));
}

TEST(OutsideDriver, IsAskedAheadForTheKernelsThatOpsWillNeed) {
  auto& engine = *detail::runtime::find_engine(detail::executor<Lagging>({}));
  const Tensor<Lagging> x = tensor<Lagging>({1.F, 2.F, 3.F, 4.F}).reshape({2, 2}).transpose(0, 1);
  const auto compute = [](const detail::AnyTensor& input) {
    return detail::reduce(ops::Reduce::Kind::max, detail::map(ops::Fn::tanh, input), 1, true);
  };
  const int before = LaggingDriver::compiled;
  const std::int64_t launches = engine.stats().kernels_launched;
  {
    detail::runtime::Rehearsal rehearsal(engine);
    compute({rehearsal.stand_in_for(detail::TensorAccess::any(x).handle()), rehearsal.executor()});
    EXPECT_EQ(LaggingDriver::compiled, before);
    const detail::runtime::CompilePool pool(rehearsal.take_missing());
    while (pool.is_busy()) std::this_thread::yield();
  }
  EXPECT_EQ(LaggingDriver::compiled, before + 2);
  EXPECT_EQ(engine.stats().kernels_launched, launches);

  const auto peaks = detail::TensorAccess::wrap<Lagging>(compute(detail::TensorAccess::any(x)));
  EXPECT_FLOAT_EQ(peaks[0].item<float>(), std::tanh(3.F));
  EXPECT_EQ(LaggingDriver::compiled, before + 2);
}

TEST(OutsideDriver, GetsThePoolsSpareMemoryForAKernel) {
  const Tensor<Lagging> x = tensor<Lagging>({0.F});
  static_cast<void>(tensor<Lagging>(std::vector<float>(1 << 21)));
  LaggingDriver::is_full = true;
  EXPECT_EQ(cosh(x).item<float>(), 1);
  EXPECT_FALSE(LaggingDriver::is_full);
}

TEST(OutsideDriver, MayRefuseTheApplicationsMemory) {
  const std::vector<float> values(5);
  EXPECT_ERROR("from_blob: expected memory that lagging can read, got 20 bytes at 0x",
               from_blob<Lagging>(values.data(), {2}, {.strides = Shape(4)}));
}

TEST(OutsideDriver, IsFlushedByAnOptimizerStep) {
  using B = Autodiff<Fusion<Lagging>>;
  const Cell<B> weight(ones<B>({2}).require_grad());
  optim::Sgd<B> optimizer({weight}, {.lr = 1});
  const std::int64_t before = stats(LaggingDevice{}).submissions;
  optimizer.step(sum(weight.value()).backward());
  EXPECT_EQ(stats(LaggingDevice{}).submissions - before, 1);
}

TEST(OutsideDriver, RunsTheOpsThatItOverridesOnStridedInputs) {
  const auto product = [](DType dtype) {
    const Tensor<Lagging> x = tensor<Lagging>({{1, 2, 3}, {4, 5, 6}}, {dtype}).slice(1, 0, 1);
    return matmul(x.transpose(0, 1), x).item<int>();
  };
  EXPECT_EQ(product(DType::i64), 3);
  EXPECT_EQ(product(DType::f32), 17);
}

/// Offers candidates for f32 products and recurrences, and takes softmax whole. Each fills its result with a
/// number that shows who ran.
class TuningDriver final : public Driver {
 public:
  DeviceTraits traits() const override {
    return {.name = "tuning", .memory_bytes = 1 << 28, .synchronous = true};
  }
  std::byte* allocate(std::size_t bytes) override { return host_->allocate(bytes); }
  void release(std::byte* address, std::size_t bytes) noexcept override { host_->release(address, bytes); }
  void upload(std::span<const std::byte> source, std::byte* target) override {
    host_->upload(source, target);
  }
  void download(const std::byte* source, std::span<std::byte> target) override {
    host_->download(source, target);
  }
  void sync() override {}
  std::unique_ptr<Kernel> compile(const ir::DeviceProgram& program) override {
    return host_->compile(program);
  }

  bool takes_whole(const ops::Composite& op, std::span<const TensorSpec* const> /*inputs*/) const override {
    return std::holds_alternative<ops::Softmax>(op);
  }

  bool run(Job& job) override {
    const auto* const composite = std::get_if<ops::Composite>(&job.call().op);
    if (std::get_if<ops::Softmax>(composite) != nullptr) {
      fill(job.add_result({1, 0}), static_cast<float>(job.densify(0, {1, 0}, DType::f32).strides[1]));
      return true;
    }
    const auto list = [] {
      const auto filling = [](float number) {
        return [number](std::span<const View> /*inputs*/, const View& result, std::byte* workspace) {
          fill(result, workspace != nullptr ? -number : number);
        };
      };
      return std::vector<Candidate>{{"first", filling(1)}, {"second", filling(2), 64}};
    };
    if (std::get_if<ops::Recurrence>(composite) != nullptr) return job.tune({0, 1, 2, 3}, list);
    return std::holds_alternative<ops::Matmul>(job.call().op) && job.inputs()[0].spec.shape.rank() == 2 &&
           job.tune({0, 1}, list);
  }

 private:
  static void fill(const View& result, float number) {
    std::fill_n(reinterpret_cast<float*>(result.address), result.spec.shape.numel(), number);
  }

  std::unique_ptr<Driver> host_ = detail::cpu::make_driver();
};

struct Tuning;

struct TuningDevice {
  using Backend = Tuning;
  friend bool operator==(const TuningDevice&, const TuningDevice&) = default;
};

struct Tuning : EngineBackend<Tuning, TuningDevice> {
  static std::string name(const Device& /*device*/) { return "tuning"; }
  static std::unique_ptr<Driver> make_driver(const Device& /*device*/) {
    return std::make_unique<TuningDriver>();
  }
};

TEST(OutsideDriver, TakesABigOpWholeInTheLayoutThatItChooses) {
  const Tensor<Fusion<Tuning>> y = softmax(ones<Fusion<Tuning>>({3, 2}), 1);
  EXPECT_EQ(y.to_vector<float>(), std::vector(6, 3.F));
  EXPECT_EQ(to_blob(y, {.keep_strides = true}).strides(), (Shape{1, 3}));
}

TEST(OutsideDriver, OffersCandidatesToTheTuner) {
  using B = Fusion<Tuning>;
  const auto under = [](TunedOp op, std::string_view name, const auto& compute) {
    force_candidate(op, name);
    const auto last = compute().template to_vector<float>().back();
    force_candidate(op, "");
    return last;
  };
  const auto product = [] { return matmul(ones<B>({2, 5}), ones<B>({5, 2})); };
  EXPECT_EQ(under(TunedOp::matmul, "", product), 1);
  EXPECT_EQ(under(TunedOp::matmul, "second", product), -2);
  EXPECT_EQ(under(TunedOp::matmul, "general", product), 5);

  const Tensor<B> x = ones<B>({1, 1, 40, 1});
  const auto recurrence = [&] { return linear_recurrence(x, x, x).output; };
  EXPECT_EQ(under(TunedOp::linear_recurrence, "first", recurrence), 1);
  EXPECT_EQ(under(TunedOp::linear_recurrence, "chunks/32", recurrence), 39);
}

/// Implements the concept directly, and knows no composite op.
struct Primitive : Cpu {
  static inline int opened = 0;

  static ops::Results<Handle> run(const Device& device, const ops::Call& call, std::span<Handle> inputs) {
    if (!ops::is_composite(call.op)) return Cpu::run(device, call, inputs);
    ++opened;
    return ops::run_definition<Primitive>(device, call, inputs);
  }
};

TEST(DirectBackend, RunsCompositeOpsByTheirDefinitions) {
  const Tensor<Autodiff<Primitive>> x = zeros<Autodiff<Primitive>>({2}).require_grad();
  const int before = Primitive::opened;
  EXPECT_EQ(softmax(x, 0).select(0, 0).backward()[x].to_vector<float>(), (std::vector{0.25F, -0.25F}));
  EXPECT_EQ(Primitive::opened - before, 2);
  EXPECT_ERROR("matmul: the op has no definition",
               ops::run_definition<Primitive>({}, {ops::Matmul{}, {}}, {}));
}

TEST(Evaluate, ComputesAnyNumberOfThreadsAndRefusesTheRest) {
  using Kind = ir::Statement::Kind;
  ir::DeviceProgram program;
  program.values = {DType::i32, DType::i32};
  ir::Statement statement{.kind = Kind::apply, .fn = ir::Fn::neg, .operands = {0}, .results = {1}};
  const std::vector<ir::Word> twos(1000, 2);
  const std::array operands = {twos.data()};
  std::vector<ir::Word> results(twos.size());
  ir::evaluate(program, statement, operands, results);
  EXPECT_EQ(results, std::vector<ir::Word>(1000, 0xFFFFFFFE));

  EXPECT_ERROR("evaluate: expected 1 operands, got 0", ir::evaluate(program, statement, {}, results));
  statement.fn = ir::Fn::exp;
  EXPECT_ERROR("does not take operands of i32", ir::evaluate(program, statement, operands, results));
  statement.kind = Kind::shuffle_xor;
  EXPECT_ERROR("expected a constant, an apply, a convert or an atomic",
               ir::evaluate(program, statement, operands, results));
}

}  // namespace
}  // namespace kiln::test
