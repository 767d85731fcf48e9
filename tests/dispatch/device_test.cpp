#include <algorithm>
#include <thread>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

TEST(DeviceNames, IgnoreCaseAndDefaultToNumberZero) {
  EXPECT_EQ(Device("cpu").name(), "cpu");
  EXPECT_EQ(Device("CPU"), Device("cpu"));
  EXPECT_EQ(Device("cpu:0"), Device("cpu"));
}

TEST(DeviceNames, LeadBackToTheirDevices) {
  const std::vector<Device> present = devices();
  EXPECT_EQ(std::ranges::count(present, Device("cpu")), 1);
  EXPECT_EQ(Device("auto"), present.front());
  for (const Device& device : present) EXPECT_EQ(Device(device.name()), device);
}

TEST(DeviceNames, AWrongOneGivesTheCauseAndTheDevicesPresent) {
  EXPECT_ERROR("device \"tpu\": unknown name. Devices present: " + devices().front().name(), Device("tpu"));
  EXPECT_ERROR("unknown name", Device(""));
  EXPECT_ERROR("there is no device with that number", Device("cpu:1"));
  for (const char* name : {"cpu:", "cpu:x", "cpu:-1", "cpu:0:0", "cpu: 0", "cpu:99999999999999999999"}) {
    EXPECT_ERROR("expected a number after the colon", Device(name));
  }
  EXPECT_ERROR("device \"cuda:999\": ", Device("cuda:999"));
}

TEST(DefaultDevice, IsThatOfTheInnermostGuardOfThisThread) {
  const Device process = default_device();
  const Device general = device_named("general");
  {
    const DeviceGuard outer(general);
    {
      const DeviceGuard inner(Device("cpu"));
      EXPECT_EQ(tensor(1).device(), Device("cpu"));
      EXPECT_EQ(tensor(1, {.device = general}).device(), general);
    }
    EXPECT_EQ(tensor(1).device(), general);
    std::thread([&] { EXPECT_EQ(default_device(), process); }).join();
  }
  EXPECT_EQ(default_device(), process);
}

TEST(DefaultDevice, CanBeSetForAllThreads) {
  const Device previous = default_device();
  set_default_device(device_named("general"));
  std::thread([] { EXPECT_EQ(default_device().name(), "general"); }).join();
  set_default_device(previous);
}

TEST(Settings, TheThreadCountIsChecked) {
  const int before = get_num_threads();
  EXPECT_ERROR("set_num_threads: expected 1 to 1024, got 0", set_num_threads(0));
  EXPECT_EQ(get_num_threads(), before);
}

KILN_DEVICE_SUITE(Transfers);

TEST_P(Transfers, KeepDtypeShapeAndOrder) {
  const Device other = device_named("general-noshuffle");
  for (const DType dtype : {DType::boolean, DType::bf16, DType::i64}) {
    const Tensor<> there = tensor({{1, 0, 1}, {1, 1, 0}}, {dtype}).transpose(0, 1).to(other);
    EXPECT_EQ(there.device(), other);
    EXPECT_EQ(there.dtype(), dtype);
    EXPECT_TRUE(holds(there.to(device()), {1, 1, 0, 1, 1, 0}));
  }
  EXPECT_EQ(zeros({0, 2}).to(other).shape(), Shape(0, 2));
}

}  // namespace
}  // namespace kiln::test
