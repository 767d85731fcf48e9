#include "io/dlpack_abi.hpp"
#include "kiln/cpu.hpp"
#include "kiln/io.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace kiln::test {
namespace {

KILN_SUITE_ON(Dlpack, (std::vector<std::string>{"cpu", "cuda"}));

TEST_P(Dlpack, SharesMemoryInBothForms) {
  for (const DType dtype : all_dtypes) {
    const Tensor<> x = to_tensor(Rng(1).array({3, 4}, 0, 9), dtype).transpose(0, 1).slice(0, 1);
    for (const Tensor<>& back :
         {io::from_dlpack(io::to_dlpack(x)), io::from_dlpack(io::to_dlpack_versioned(x))}) {
      EXPECT_TRUE(agrees(back, x));
      EXPECT_EQ(to_blob(back, {.keep_strides = true}).data(), to_blob(x, {.keep_strides = true}).data());
    }
  }
  EXPECT_EQ(io::from_dlpack(io::to_dlpack(ones({0, 2}))).shape(), Shape(0, 2));
}

TEST_P(Dlpack, TakesComplexTensors) {
  const Tensor<> z = complex(tensor({{1.f, 2.f}, {3.f, 4.f}}), tensor({5.f, 6.f})).mT();
  EXPECT_TRUE(holds(view_as_real(io::from_dlpack(io::to_dlpack(z))), {1, 5, 3, 5, 2, 6, 4, 6}));
}

TEST(DlpackOnCpu, RefusesWhatItCannotShare) {
  auto* const lent = io::to_dlpack_versioned(ones<Cpu>({2}));
  auto& fields = *reinterpret_cast<detail::dlpack::ManagedVersioned*>(lent);
  EXPECT_EQ(fields.flags, 1);
  fields.tensor.lanes = 4;
  EXPECT_ERROR("no dtype of code 2 with 32 bits and 4 lane(s)", io::from_dlpack<Cpu>(lent));
  fields.major = 2;
  EXPECT_ERROR("version 1 of DLPack, got 2", io::from_dlpack(lent));
  fields.deleter(&fields);
  EXPECT_ERROR("on the CPU or on CUDA, got one on general",
               io::to_dlpack(ones({1}, {.device = device_named("general")})));
}

#if defined(DLPACK_VERSION) || defined(DLPACK_MAJOR_VERSION)
TEST(DlpackOnCpu, AgreesWithTheRealHeader) {
  std::array<std::int16_t, 5> values{9, 1, 2, 3, 4};
  std::array<std::int64_t, 2> shape{2, 2};
  int releases = 0;
  DLManagedTensor theirs{{values.data(), {kDLCPU, 0}, 2, {kDLInt, 16, 1}, shape.data(), nullptr, 2},
                         &releases,
                         [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  DLManagedTensor* const ours = io::to_dlpack(io::from_dlpack(&theirs).transpose(0, 1));
  sync(Device("cpu"));
  EXPECT_EQ(releases, 0);
  EXPECT_EQ(ours->dl_tensor.data, &values[1]);
  EXPECT_EQ(ours->dl_tensor.strides[1], 2);
  EXPECT_EQ(ours->dl_tensor.dtype.code, kDLInt);
  ours->deleter(ours);
  sync(Device("cpu"));
  EXPECT_EQ(releases, 1);
}
#endif

}  // namespace
}  // namespace kiln::test
