#include "cuda/api/libraries.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <string_view>
#include <vector>

#include "core/fail.hpp"
#include "platform/host.hpp"

namespace kiln::detail::cuda {
namespace {

namespace fs = std::filesystem;

#if defined(__aarch64__)
constexpr const char* target_folder = "targets/sbsa-linux/lib";
#else
constexpr const char* target_folder = "targets/x86_64-linux/lib";
#endif

std::vector<std::string> folders_to_search() {
  std::vector<fs::path> roots;
  for (const char* const variable : {"CUDNN_ROOT", "NCCL_ROOT", "CUDA_HOME", "CUDA_PATH"}) {
    if (const std::string root = environment_variable(variable); !root.empty()) roots.emplace_back(root);
  }
  for (const auto root : std::views::split(std::string_view(KILN_CUDA_ROOTS), ':'))
    roots.emplace_back(std::string_view(root.begin(), root.end()));
  roots.emplace_back("/usr/local/cuda");

  std::vector<std::string> folders;
  for (const fs::path& root : roots) {
    for (const char* const name : {"lib64", "lib", target_folder}) {
      if (std::ranges::count(folders, (root / name).string()) == 0) folders.push_back(root / name);
    }
  }
  return folders;
}

}  // namespace

SharedLibrary find_library(std::span<const std::string> files) {
  const std::vector<std::string> folders = folders_to_search();
  std::vector<std::string> candidates;
  for (const std::string& file : files) {
    candidates.push_back(file);
    for (const std::string& folder : folders) {
      std::error_code unreadable;
      if (fs::exists(fs::path(folder) / file, unreadable)) candidates.push_back(fs::path(folder) / file);
    }
  }
  try {
    return SharedLibrary(candidates);
  } catch (const Error& error) {
    fail("{}; looked on the loader's path and in {}; CUDA_HOME names another place", error.what(),
         fmt::to_string(fmt::join(folders, ", ")));
  }
}

}  // namespace kiln::detail::cuda
