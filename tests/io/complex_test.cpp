#include <complex>

#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

TEST(ComplexFiles, HoldBothPartsUnderTheUsualNames) {
  const ScratchFolder folder;
  const std::vector<std::complex<float>> values{{1, -2}, {3, 4}};
  const Tensor<> z = tensor(values);
  io::save_npy(folder.path() / "z.npy", z);
  io::save_safetensors(folder.path() / "z.safetensors", StateDict<>{{"z", z}});
  EXPECT_TRUE(mentions(read_file(folder.path() / "z.npy"), "<c8"));
  EXPECT_TRUE(mentions(read_file(folder.path() / "z.safetensors"), "C64"));
  EXPECT_EQ(io::load_npy(folder.path() / "z.npy").to_vector<std::complex<float>>(), values);
  EXPECT_EQ(io::load_safetensors(folder.path() / "z.safetensors").at("z").to_vector<std::complex<float>>(),
            values);
}

}  // namespace
}  // namespace kiln::test
