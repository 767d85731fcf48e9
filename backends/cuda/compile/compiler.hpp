#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/device_program.hpp"
#include "runtime/cache/disk_cache.hpp"

// From CUDA C++ to machine code through NVRTC, which needs neither a GPU nor its driver. Everything here may
// run on several threads at once, and throws an `Error` if NVRTC is not installed. An architecture `sm` is a
// compute capability without its dot, such as 90.
namespace kiln::detail::cuda {

/// Returns NVRTC's major and minor version.
std::pair<int, int> nvrtc_version();

/// The architecture and the kind of code that NVRTC compiles to.
struct Target {
  int sm = 0;
  /// Whether the code is PTX, which the driver compiles for any later GPU, as opposed to a cubin.
  bool is_ptx = false;

  friend bool operator==(const Target&, const Target&) = default;
};

/// The architectures that NVRTC compiles for, in ascending order.
std::vector<int> known_architectures();

/// The target for a GPU of `sm`, unless that is too old.
std::optional<Target> target_for(int sm, std::span<const int> known = known_architectures());

/// Compiles a program with no cache. The `Error` for one that does not compile holds NVRTC's messages.
std::string compile_to_cubin(const ir::DeviceProgram& program, int sm);

/// Compiles for one architecture, through a cache on disk.
class Compiler {
 public:
  Compiler(const Target& target, runtime::DiskCache cache);

  /// The machine code or the PTX of the prelude followed by `source`. `name` is for messages.
  std::string image(const std::string& name, std::string_view source);

  /// How many times the cache did not have the code.
  std::int64_t compilations() const { return compilations_.load(std::memory_order_relaxed); }

 private:
  Target target_;
  runtime::DiskCache cache_;
  std::atomic<std::int64_t> compilations_ = 0;
};

}  // namespace kiln::detail::cuda
