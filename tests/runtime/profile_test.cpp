#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(Profiles, main_device_names());

std::vector<Profile::Kernel> named(const Profile& profile, std::string_view name) {
  std::vector<Profile::Kernel> found = profile.kernels;
  std::erase_if(found, [&](const Profile::Kernel& kernel) { return kernel.name != name; });
  return found;
}

TEST_P(Profiles, ListEachKernelOfACapturedCallWithItsCost) {
  const T weight = randn({5, 7});
  auto step = capture([&](const T& x) { return matmul(x, weight); });
  const T x = randn({3, 5});
  const T want = step(x);
  static_cast<void>(step(x));

  T got;
  const Profile profile = record_profile(device(), [&] { got = step(x); });
  EXPECT_TRUE(agrees(got, want));
  ASSERT_EQ(profile.kernels.size(), 1);
  const Profile::Kernel& product = profile.kernels[0];
  EXPECT_EQ(product.name, "matmul");
  EXPECT_EQ(product.problem, "f32[3, 5], f32[5, 7]");
  EXPECT_EQ(product.bytes, 4 * (15 + 35 + 21));
  EXPECT_EQ(product.operations, 2 * 3 * 5 * 7);
  EXPECT_GT(product.seconds, 0);
  EXPECT_LE(product.start + product.seconds, profile.seconds);
  EXPECT_GT(profile.bytes_per_second, 0);
  EXPECT_GT(profile.operations_per_second.at(DType::f32), 0);
}

class ProfilesOnTheCpu : public testing::Test {
 protected:
  Device cpu{"cpu"};
  DeviceGuard guard{cpu};
};

TEST_F(ProfilesOnTheCpu, CountWhatEachOpMustTouch) {
  const T rows = randn({8, 32});
  const T bias = randn({16});
  const T image = randn({2, 3, 6, 6});
  const T filters = randn({4, 3, 3, 3});
  const T heads = randn({1, 2, 4, 8});
  const T index = tensor({1});
  T cache = rows + 1;
  std::vector<T> kept;
  const Profile profile = record_profile(cpu, [&] {
    for (const std::function<T()>& compute : std::vector<std::function<T()>>{
             [&] { return sum(exp(narrow(rows, 1, 0, 16) + bias), 1); },
             [&] { return conv2d(image, filters); },
             [&] { return scaled_dot_product_attention(heads, heads, heads, {.is_causal = true}); },
             [&] { return index_select(rows, 0, index); },
             [&] { return slice_scatter(std::move(cache), narrow(rows, 0, 0, 1), 0, 0, 1); }}) {
      kept.push_back(compute());
      sync(cpu);
    }
  });
  ASSERT_EQ(profile.kernels.size(), 5) << profile.table();
  EXPECT_EQ(profile.kernels[0].name, "fused add exp sum");
  EXPECT_EQ(profile.kernels[0].bytes, 4 * (8 * 16 + 16 + 8));
  EXPECT_EQ(profile.kernels[0].operations, 3 * 8 * 16);
  EXPECT_EQ(profile.kernels[1].operations, 2 * (2 * 4 * 4 * 4) * 27);
  EXPECT_EQ(profile.kernels[2].operations, 2 * 2 * (1 + 2 + 3 + 4) * 16);
  EXPECT_EQ(profile.kernels[3].bytes, 8 + 2 * 4 * 32);
  EXPECT_EQ(profile.kernels[4].bytes, 2 * 4 * 32);
}

TEST_F(ProfilesOnTheCpu, ListThePartsOfAnOpThatHasADefinitionAndNotTheOp) {
  const Device unfused("cpu-nofusion");
  const T x = randn({4, 4}, {.device = unfused});
  const std::int64_t before = stats(unfused).kernels_launched;
  std::int64_t launches = 0;
  const Profile profile = record_profile(unfused, [&] {
    static_cast<void>(softmax(x, 1));
    launches = stats(unfused).kernels_launched - before;
  });
  EXPECT_EQ(std::ssize(profile.kernels), launches);
  EXPECT_EQ(named(profile, "exp").size(), 1);
}

TEST_F(ProfilesOnTheCpu, TellThreadsApartAndLeaveTheRandomStreamAlone) {
  manual_seed(3);
  const T want = rand({4});
  const T x = ones({2, 2}) + 1;
  manual_seed(3);
  const auto multiply = [&] { static_cast<void>(matmul(x, x).to_vector<float>()); };
  const Profile profile = record_profile(cpu, [&] {
    multiply();
    std::thread(multiply).join();
  });
  const std::vector<Profile::Kernel> products = named(profile, "matmul");
  ASSERT_EQ(products.size(), 2);
  EXPECT_EQ(products[0].thread, 0);
  EXPECT_EQ(products[1].thread, 1);
  EXPECT_TRUE(agrees(rand({4}), want));
}

TEST_F(ProfilesOnTheCpu, EndWithAnErrorAndDoNotNest) {
  const auto nothing = [] {};
  EXPECT_ERROR("already being profiled", record_profile(cpu, [&] { record_profile(cpu, nothing); }));
  auto captured = capture([&](const T& /*x*/) { record_profile(cpu, nothing); });
  EXPECT_ERROR("outside a captured function", captured(ones({1})));
  EXPECT_TRUE(record_profile(cpu, nothing).kernels.empty());
}

Profile example() {
  return {.device = "toy",
          .kernels = {{"add", "f32[4]", 0, 1e-3, 1e6, 4},
                      {"matmul", "f32[2, \"2\"]", 1e-3, 4e-3, 1e6, 2e8, true},
                      {"add", "f32[4]", 5e-3, 2e-3, 1e6, 4},
                      {"exp", "f32[4]", 7e-3, 1e-3, 2e6, 4}},
          .seconds = 1e-2,
          .bytes_per_second = 2e9,
          .operations_per_second = {{DType::f32, 1e11}}};
}

TEST(ProfileText, IsATableByTime) {
  EXPECT_EQ(example().table(2),
            "toy: 10000.0 us with the host's part; ceilings of 2.0 GB/s, 100.0 GFLOP/s in f32\n"
            " share         us  calls        MB     GB/s     MFLOP   GFLOP/s ceiling  kernel\n"
            " 50.0%     4000.0      1       1.0      0.2     200.0      50.0     50%  matmul  f32[2, \"2\"]\n"
            " 37.5%     3000.0      2       2.0      0.7       0.0       0.0     33%  add  f32[4]\n"
            " 12.5%     1000.0      1       2.0      2.0       0.0       0.0    100%  1 more\n"
            "100.0%     8000.0      4       5.0      0.6     200.0      25.0     50%  all\n");
}

TEST(ProfileText, IsAChromeTraceInMicroseconds) {
  const nlohmann::json events = nlohmann::json::parse(example().chrome_trace()).at("traceEvents");
  ASSERT_EQ(events.size(), 5);
  EXPECT_EQ(events[2]["ph"], "X");
  EXPECT_EQ(events[2]["name"], "matmul");
  EXPECT_EQ(events[2]["ts"], 1000);
  EXPECT_EQ(events[2]["dur"], 4000);
  EXPECT_EQ(events[2]["args"]["problem"], "f32[2, \"2\"]");
}

}  // namespace
}  // namespace kiln::test
