#include "cuda/api/libraries.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/fresh_process.hpp"

namespace kiln::test {
namespace {

using detail::cuda::find_library;

TEST(LibrarySearch, LooksUnderTheFoldersOfTheEnvironmentAndListsThem) {
  in_fresh_process([] {
    const ScratchFolder home;
    setenv("CUDA_HOME", home.path().c_str(), 1);
    const std::array files = {std::string("libstand_in.so.2"), std::string("libstand_in.so.1")};
    EXPECT_ERROR((home.path() / "lib64").string(), find_library(files));
    EXPECT_ERROR("/usr/local/cuda/lib64", find_library(files));

    std::filesystem::create_directory(home.path() / "lib");
    std::ofstream(home.path() / "lib" / files[0]) << "damaged";
    EXPECT_ERROR((home.path() / "lib" / files[0]).string(), find_library(files));

    // Any shared library will do for one of NVIDIA's.
    Dl_info library{};
    ASSERT_NE(dladdr(dlsym(RTLD_NEXT, "getpid"), &library), 0);
    std::filesystem::create_symlink(library.dli_fname, home.path() / "lib" / files[1]);
    EXPECT_EQ(find_library(files).function<pid_t()>("getpid")(), getpid());
  });
}

}  // namespace
}  // namespace kiln::test
