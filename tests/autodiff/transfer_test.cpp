#include "autodiff/helpers.hpp"
#include "kiln/cpu.hpp"
#include "support/general.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(AcrossDevices);

using T = Tensor<>;
using Floats = std::vector<float>;

std::optional<Device> if_present(const std::string& name) {
  std::optional<Device> device;
  error_from([&] { device = device_named(name); });
  return device;
}

TEST_P(AcrossDevices, EveryDtypeAndPlacementArrivesOnEveryDevice) {
  Rng rng(1);
  for (const std::string& name : device_names()) {
    const std::optional<Device> target = if_present(name);
    if (!target) continue;
    for (const DType dtype : all_dtypes) {
      Array array = rounded(rng.array({3, 4, 5}, dtype == DType::boolean ? 0 : -100, 100), dtype);
      const T moved =
          place(array, dtype, static_cast<Placement>(rng.integer(0, placement_count - 1))).to(*target);
      EXPECT_EQ(moved.device(), *target);
      EXPECT_EQ(moved.dtype(), dtype);
      EXPECT_TRUE(is_near(Array::of(moved), array, 0)) << dtype << " to " << name;
    }
    EXPECT_TRUE(holds((arange(6).reshape({2, 3}) * 2).transpose(0, 1).to(*target), {0, 6, 2, 8, 4, 10}))
        << "still queued";
    EXPECT_EQ(zeros({0, 3}).to(*target).shape(), (Shape{0, 3}));
    EXPECT_TRUE(holds(tensor(7).to(*target), {7}));
  }
}

TEST_P(AcrossDevices, RoundTripsJoinTheGraphThatTheyLeft) {
  const Device other = device_named("general-noshuffle");
  const T x = leaf({2, 3});
  const T w = tensor({5.0, 7.0}, {.device = other}).require_grad();
  const Gradients gradients = sum((square(x).to(other) * w).to(device()) + x).backward();
  EXPECT_EQ(gradients[x].device(), device());
  EXPECT_EQ(gradients[w].device(), other);
  EXPECT_TRUE(holds(gradients[x], {21, 43}));
  EXPECT_TRUE(holds(gradients[w], {4, 9}));
}

TEST_P(AcrossDevices, HaveHigherDerivatives) {
  const T x = leaf({2});
  const T there = square(x).to(device_named("general-noshuffle"));
  T derivative = there * there;
  for (const double want : {32, 48, 48, 24}) {
    derivative = derivative.backward({.create_graph = true})[x];
    EXPECT_EQ(derivative.device(), device());
    EXPECT_TRUE(holds(derivative, {want}));
  }
}

TEST_P(AcrossDevices, MixingDevicesIsAnErrorThatNamesBoth) {
  const T x = leaf({1});
  const T there = x.to(device_named("general-noshuffle"));
  EXPECT_ERROR("add: expected all tensors on one device, got " + device().name() + " and general-noshuffle",
               x + there);
}

TEST(TransfersWithinADevice, CopyNothing) {
  const Tensor<Cpu> x = tensor<Cpu>({1.0, 2.0});
  const std::int64_t before = stats(Cpu::Device{}).allocations;
  const T moved = to_backend<Default>(x, Device("cpu")).to(Device("cpu-nofusion"));
  const Tensor<Cpu> same = to_backend<Cpu>(x);
  EXPECT_EQ(stats(Cpu::Device{}).allocations, before);
  EXPECT_TRUE(holds(T(moved) * 2, {2, 4}));
  EXPECT_EQ(same.to_vector<float>(), (Floats{1, 2}));
}

struct Counted {
  static inline int forwards = 0;
  static inline int backwards = 0;

  static Tensor<General> forward(const Tensor<Cpu>& value, const General::Device& to) {
    ++forwards;
    return to_backend<General>(value, to);
  }
  static Tensor<Cpu> backward(const Tensor<General>& gradient, const Cpu::Device& to) {
    ++backwards;
    return to_backend<Cpu>(gradient, to);
  }
};

class Adapters : public testing::Test {
 protected:
  using Source = Autodiff<Cpu, checkpointing::Balanced>;
  using Target = Autodiff<General, checkpointing::Balanced>;

  Adapters() { Counted::forwards = Counted::backwards = 0; }

  static std::pair<int, int> calls() { return {Counted::forwards, Counted::backwards}; }
  static Tensor<Target> cube_there(const Tensor<Source>& x) {
    const Tensor<Target> moved = to_backend<Target, Counted>(x + 1);
    return sum(moved * moved * moved);
  }

  Tensor<Source> x_ = tensor<Source>({1.0, 2.0}).require_grad();
};

TEST_F(Adapters, RunOnceEachWayHoweverOftenTheResultIsUsed) {
  EXPECT_EQ(cube_there(x_).backward()[x_].to_vector<float>(), (Floats{12, 27}));
  EXPECT_EQ(calls(), std::pair(1, 1));
}

TEST_F(Adapters, AreNotReplayedByCheckpoint) {
  EXPECT_EQ(checkpoint(cube_there, x_).backward()[x_].to_vector<float>(), (Floats{12, 27}));
  EXPECT_EQ(calls(), std::pair(1, 1));
}

TEST_F(Adapters, SwapRolesInASecondDerivative) {
  const Tensor<Source> slope = cube_there(x_).backward({.create_graph = true})[x_];
  EXPECT_EQ(sum(slope).backward()[x_].to_vector<float>(), (Floats{12, 18}));
  EXPECT_EQ(calls(), std::pair(2, 2));
}

TEST_F(Adapters, LeaveAnUntrackedTensorUntracked) {
  const Tensor<Target> moved = to_backend<Target, Counted>(x_.detach());
  EXPECT_FALSE(moved.requires_grad());
  const Tensor<Target> w = ones<Target>({2}).require_grad();
  EXPECT_EQ(sum(moved * w).backward()[w].to_vector<float>(), (Floats{1, 2}));
  EXPECT_EQ(calls(), std::pair(1, 0));
  const NoGrad no_grad;
  EXPECT_FALSE(to_backend<Target>(x_).requires_grad());
}

TEST_F(Adapters, MayNotLoseAGradientOrChangeTheTensor) {
  EXPECT_ERROR("to_backend: the tensor is tracked, but the backend on general has no Autodiff",
               to_backend<General>(x_));
  struct Truncating {
    static Tensor<Cpu> forward(const Tensor<Cpu>& value, const Cpu::Device& /*to*/) {
      return value.slice(0, 1);
    }
  };
  EXPECT_ERROR("expected the adapter to return f32 [2] on cpu, got f32 [1] on cpu",
               to_backend<Cpu, Truncating>(x_.detach()));
}

/// The losses of a three-layer model with each layer on one of `devices`.
std::vector<double> train_on(const std::array<Device, 3>& devices) {
  Rng rng(3);
  const auto draw = [&](const Shape& shape, const Device& device) {
    return to_tensor(rng.array(shape, -0.5, 0.5)).to(device);
  };
  const T x = draw({16, 8}, devices[0]);
  const T target = draw({16, 8}, devices[2]);
  std::vector<Cell<>> weights;
  weights.reserve(devices.size());
  for (const Device& device : devices) weights.emplace_back(draw({8, 8}, device).require_grad());

  optim::Sgd optimizer(weights, {.lr = 0.5, .momentum = 0.9});
  std::vector<double> losses;
  for (int step = 0; step < 30; ++step) {
    T y = x;
    for (std::size_t i = 0; i < devices.size(); ++i) y = tanh(linear(y.to(devices[i]), weights[i].value()));
    const T loss = mse_loss(y, target);
    optimizer.step(loss.backward());
    losses.push_back(loss.item<double>());
  }
  return losses;
}

void expect_training_as_on_one_device(const std::array<Device, 3>& devices) {
  const Device cpu("cpu");
  const DeviceGuard on_cpu(cpu);
  const std::vector<double> whole = train_on({cpu, cpu, cpu});
  EXPECT_LT(whole.back(), 0.7 * whole.front());
  EXPECT_TRUE(is_near({{30}, train_on(devices)}, {{30}, whole}, 1e-6));
}

TEST(SplitModels, TrainAsOnOneDeviceWithStandInsForWhatIsAbsent) {
  expect_training_as_on_one_device({Device("cpu"), if_present("cuda").value_or(device_named("general")),
                                    if_present("vulkan").value_or(device_named("general-noshuffle"))});
}

TEST(SplitModelsOnGpu, TrainOverCpuCudaAndVulkanAsOnOneDevice) {
  const std::optional<std::string> absence =
      error_from([] { return std::pair(Device("cuda"), Device("vulkan")); });
  if (absence && std::getenv("KILN_REQUIRE_GPU") == nullptr) GTEST_SKIP() << *absence;
  expect_training_as_on_one_device({Device("cpu"), Device("cuda"), Device("vulkan")});
}

TEST(RandomStreams, LetACaptureReplayAfterAnotherBackendHasDrawn) {
  const DeviceGuard on_cpu(Device("cpu"));
  int recordings = 0;
  auto draw = capture([&] {
    ++recordings;
    return rand({4});
  });
  manual_seed(5);
  const Tensor<Cpu> whole = rand<Cpu>({3, 2, 4});
  manual_seed(5);
  for (int turn = 0; turn < 3; ++turn) {
    EXPECT_EQ(rand<Cpu>({4}).to_vector<float>(), whole.select(0, turn).select(0, 0).to_vector<float>());
    EXPECT_EQ(draw().to_vector<float>(), whole.select(0, turn).select(0, 1).to_vector<float>());
  }
  EXPECT_EQ(recordings, 2);
}

TEST(RandomStreams, AreSharedByAllBackendsOnADevice) {
  manual_seed(5);
  const Floats whole = rand<Cpu>({16}).to_vector<float>();
  manual_seed(5);
  Floats parts;
  const auto append = [&](const auto& part) {
    std::ranges::copy(part.template to_vector<float>(), std::back_inserter(parts));
  };
  append(rand({4}, {.device = Device("cpu")}));
  append(rand<Cpu>({4}));
  append(rand({4}, {.device = Device("cpu-nofusion")}));
  append(rand<Autodiff<Fusion<Cpu>>>({4}));
  EXPECT_EQ(parts, whole);
}

}  // namespace
}  // namespace kiln::test
