// How names find devices, among made-up families and among the real ones.
#include <algorithm>
#include <cstdlib>

#include "dispatch/family.hpp"
#include "kiln/cpu.hpp"
#include "support/checks.hpp"
#include "support/fresh_process.hpp"

namespace kiln::test {
namespace {

using detail::Family;
using detail::FoundDevice;

FoundDevice found(const std::string& name, bool is_software = false) {
  return {name, [=] { return DeviceInfo{"Made-up " + name, 1024, is_software}; },
          &detail::executor<Fusion<Cpu>>({}), &detail::executor<Cpu>({})};
}

class MadeUpFamilies : public testing::Test {
 protected:
  std::string name_of(std::string_view given) const { return detail::find_entry(all, given).name; }

  Family absent{{{"absent"}, []() -> std::vector<FoundDevice> { throw Error("no driver"); }}};
  Family soft{{{"soft", "other"},
               [] { return std::vector{found("soft:0", true)}; },
               {{""}, {"-nofusion", false}, {"-fused-core"}}}};
  Family mixed{{{"mixed"}, [] { return std::vector{found("mixed:1", true), found("mixed:3")}; }}};
  Family host{{{"host"}, [] { return std::vector{found("host")}; }}};
  std::vector<Family*> all = {&absent, &soft, &mixed, &host};
};

TEST_F(MadeUpFamilies, AutoSkipsSoftwareDevices) {
  EXPECT_EQ(name_of("auto"), "mixed:3");
  EXPECT_EQ(name_of("Auto-NoFusion"), "mixed:3-nofusion");
  std::erase(all, &mixed);
  EXPECT_EQ(name_of("auto"), "host");
}

TEST_F(MadeUpFamilies, AutoSkipsADeviceOnWhichOrdinaryOpsDoNotRun) {
  Family small{{{"small"}, [] {
                  FoundDevice device = found("small:0");
                  device.info = [] {
                    return DeviceInfo{.hardware = "Made-up", .limitation = "it has no i64"};
                  };
                  return std::vector{device};
                }}};
  all = {&small, &host};
  EXPECT_EQ(name_of("auto"), "host");
  EXPECT_EQ(name_of("small"), "small:0");
  EXPECT_ERROR("Devices present: host, small:0", name_of("absent"));
}

TEST_F(MadeUpFamilies, AutoLooksNoFurtherThanItMust) {
  Family costly{{{"costly"}, []() -> std::vector<FoundDevice> { throw std::logic_error("was opened"); }}};
  all.push_back(&costly);
  EXPECT_EQ(name_of("auto"), "mixed:3");
  EXPECT_EQ(name_of("host"), "host");
}

TEST_F(MadeUpFamilies, SoftwareDevicesAreListedLast) {
  EXPECT_ERROR("device \"absent\": no driver. Devices present: mixed:3, host, soft:0, mixed:1",
               name_of("absent"));
  EXPECT_EQ(detail::devices_in(all)[0].info().hardware, "Made-up mixed:3");
}

TEST_F(MadeUpFamilies, ADeviceKeepsItsBackendsNumber) {
  EXPECT_EQ(name_of("mixed"), "mixed:1");
  EXPECT_EQ(name_of("mixed:3"), "mixed:3");
  EXPECT_ERROR("there is no device with that number", name_of("mixed:0"));
}

TEST_F(MadeUpFamilies, AliasesNumbersAndVariantsCombine) {
  EXPECT_EQ(name_of("OTHER"), "soft:0");
  EXPECT_EQ(name_of("Other:0-Fused-Core"), "soft:0-fused-core");
  EXPECT_EQ(detail::find_entry(all, "soft-fused-core").executor, &detail::executor<Fusion<Cpu>>({}));
  EXPECT_EQ(detail::find_entry(all, "soft-nofusion").executor, &detail::executor<Cpu>({}));
}

TEST_F(MadeUpFamilies, AnUnknownVariantListsThoseOfItsFamily) {
  EXPECT_ERROR("unknown variant \"-fast\"; the variants are: -nofusion, -fused-core.", name_of("soft-fast"));
  for (const char* name :
       {"host-fused-core", "host-", "host-nofusion-nofusion", "host-nofusion:0", "absent-x"})
    EXPECT_ERROR("; the variants are: -nofusion. Devices", name_of(name));
  EXPECT_ERROR("auto takes no number", name_of("auto:0"));
}

TEST(DeviceNames, WgpuIsVulkan) {
  const auto outcome = [](const char* name) {
    std::string found;
    const std::optional<std::string> error = error_from([&] { found = Device(name).name(); });
    return error ? error->substr(error->find("\": ")) : found;
  };
  EXPECT_EQ(outcome("WGPU"), outcome("vulkan"));
  EXPECT_EQ(outcome("wgpu:0-nofusion"), outcome("Vulkan:0-NoFusion"));
  EXPECT_EQ(outcome("wgpu").find("unknown name"), std::string::npos);
}

TEST(DeviceNames, ComeWithHardwareAndMemory) {
  for (const Device& device : devices()) {
    EXPECT_FALSE(device.info().hardware.empty()) << device;
    EXPECT_GE(device.info().memory_bytes, 1U << 20) << device;
  }
  EXPECT_FALSE(Device("auto").info().is_software);
  EXPECT_EQ(Device("cpu-nofusion").info().hardware, Cpu::info({}).hardware);
}

struct Listed : Cpu {
  static inline int searches = 0;

  static std::vector<Device> devices() {
    ++searches;
    return {Device{}, Device{}};
  }
};

TEST(RegisteredBackends, AreFoundByNameOnFirstNeed) {
  in_fresh_process([] {
    register_backend<Listed>("My_2nd");
    EXPECT_EQ(Listed::searches, 0);
    setenv("KILN_DEVICE", "my_2nd:1", /*overwrite=*/1);
    EXPECT_EQ(default_device().name(), "my_2nd:1");
    EXPECT_EQ(Device("MY_2ND:0").name(), "my_2nd");
    EXPECT_EQ(Device("my_2nd:1-nofusion").name(), "my_2nd:1-nofusion");
    EXPECT_EQ(std::ranges::count(devices(), Device("my_2nd:1")), 1);
    EXPECT_NE(Device("auto"), Device("my_2nd"));
    EXPECT_EQ(Listed::searches, 1);
    EXPECT_TRUE(holds(ones({2}, {.device = Device("my_2nd")}) + 1, {2, 2}));
    EXPECT_ERROR("register_backend: the name \"my_2nd\" is taken", register_backend<Listed>("my_2nd"));
  });
}

TEST(RegisteredBackends, NeedAFreeAndPlainName) {
  for (const char* name : {"cpu", "WGPU", "auto"}) EXPECT_ERROR("is taken", register_backend<Listed>(name));
  for (const char* name : {"", "a-b", "a:0", "a b"})
    EXPECT_ERROR("expected a name of letters, digits and underscores", register_backend<Listed>(name));
}

}  // namespace
}  // namespace kiln::test
