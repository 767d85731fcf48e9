#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ir/device_program.hpp"
#include "runtime/disk_cache.hpp"

// From CUDA C++ to machine code through NVRTC, which needs neither a GPU nor its driver. Everything here may
// run on several threads at once, and throws an `Error` if NVRTC is not installed. An architecture `sm` is a
// compute capability without its dot, such as 90.
namespace kiln::detail::cuda {

/// Major and minor.
std::pair<int, int> nvrtc_version();

/// The architecture to compile for so that the code runs on a GPU of `sm`, if Kiln and NVRTC have one.
std::optional<int> target_architecture(int sm);

/// Compiles a program with no cache. The `Error` for one that does not compile holds NVRTC's messages.
std::string compile_to_cubin(const ir::DeviceProgram& program, int sm);

/// Compiles for one architecture, through a cache on disk.
class Compiler {
 public:
  Compiler(int sm, runtime::DiskCache cache);

  /// The machine code of the prelude followed by `source`. `name` is for messages.
  std::string cubin(const std::string& name, std::string_view source);

  /// How many times the cache did not have the code.
  std::int64_t compilations() const { return compilations_.load(std::memory_order_relaxed); }

 private:
  int sm_;
  runtime::DiskCache cache_;
  std::atomic<std::int64_t> compilations_ = 0;
};

}  // namespace kiln::detail::cuda
