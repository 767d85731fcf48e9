#include "cuda/api/libraries.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "core/fail.hpp"

namespace kiln::detail::cuda {
namespace {

constexpr int oldest_major_version = 12;
constexpr int newest_major_version = 13;

std::string describe(const DriverApi& driver, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      driver.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return fmt::format("error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", meaning, name);
}

DriverApi open_driver() {
  try {
    return {SharedLibrary(std::array{std::string("libcuda.so.1")})};
  } catch (const Error& error) {
    fail("cuda: no NVIDIA driver could be loaded: {}", error.what());
  }
}

std::pair<int, int> version_of(const DriverApi& driver) {
  int version = 0;
  if (driver.cuDriverGetVersion(&version) != CUDA_SUCCESS) return {};
  return {version / 1000, version % 1000 / 10};
}

DriverApi start_driver() {
  const DriverApi driver = open_driver();
  if (const CUresult result = driver.cuInit(0); result != CUDA_SUCCESS) {
    fail("cuda: the NVIDIA driver did not start: {}", describe(driver, result));
  }
  if (const int major = version_of(driver).first; major < oldest_major_version) {
    fail("cuda: expected a driver for CUDA {} or later, got one for CUDA {}", oldest_major_version, major);
  }
  return driver;
}

/// Without a driver any version will do, since compiling is all that can be done.
int newest_usable_version() {
  try {
    return std::min(driver_version().first, newest_major_version);
  } catch (const Error&) {
    return newest_major_version;
  }
}

}  // namespace

const DriverApi& api() {
  static const DriverApi driver = start_driver();
  return driver;
}

std::pair<int, int> driver_version() { return version_of(api()); }

SharedLibrary open_toolkit_library(std::string_view name, int lag) {
  std::vector<std::string> files;
  for (int major = newest_usable_version(); major >= oldest_major_version; --major)
    files.push_back(fmt::format("lib{}.so.{}", name, major - lag));
  return find_library(files);
}

void warn_of_slow_kernels(std::string_view ops, std::string_view library, const Error& error) {
  fmt::print(stderr, "kiln: {} on CUDA run slowly, since {} could not be loaded: {}\n", ops, library,
             error.what());
}

void fail_driver_call(CUresult result, std::string_view action) {
  const std::string message = fmt::format("cuda: could not {}: {}", action, describe(api(), result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  throw Error(message);
}

}  // namespace kiln::detail::cuda
