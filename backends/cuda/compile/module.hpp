#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "cuda/api/context.hpp"
#include "cuda/compile/compiler.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::cuda {

struct LaunchOptions {
  /// The size of the kernel's `extern __shared__` array.
  int shared_bytes = 0;
  /// Whether to use programmatic dependent launch. The kernel must then call `wait_for_kernel_ahead`.
  bool starts_early = false;
  /// Whether all blocks must run at once, so that they can wait for each other. They cannot start early then.
  bool is_cooperative = false;
};

/// A kernel of a `Module`, with the size of its blocks.
class Function {
 public:
  Function(const PrimaryContext& context, CUfunction handle, int threads, const LaunchOptions& options)
      : context_(context), handle_(handle), threads_(threads), options_(options) {}

  /// `parameters` holds the address of each of the kernel's parameters.
  void launch(std::int64_t blocks, const void* const* parameters) const;

  /// The values must have the types of the kernel's parameters.
  template <class... Values>
  void launch_with(std::int64_t blocks, const Values&... values) const {
    launch(blocks, std::array{static_cast<const void*>(&values)...}.data());
  }

  /// How many blocks the whole GPU runs at once.
  int resident_blocks() const;

 private:
  const PrimaryContext& context_;
  CUfunction handle_;
  int threads_;
  LaunchOptions options_;
};

/// Machine code that is loaded on a GPU.
class Module {
 public:
  Module(const PrimaryContext& context, const std::string& image);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  Function function(const std::string& name, int threads, const LaunchOptions& options = {}) const;

  /// Estimates the memory that the driver spends on the module, on the host and on the GPU.
  std::size_t bytes() const { return (std::size_t{32} << 10) + 3 * image_bytes_; }

 private:
  const PrimaryContext& context_;
  std::size_t image_bytes_;
  CUmodule handle_ = nullptr;
};

/// The capacity of a cache of hand-written kernels.
inline constexpr std::size_t module_cache_bytes = std::size_t{128} << 20;

/// Compiles a program and loads it.
std::unique_ptr<runtime::Kernel> load_program(const PrimaryContext& context, Compiler& compiler,
                                              const ir::DeviceProgram& program);

}  // namespace kiln::detail::cuda
