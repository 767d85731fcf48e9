#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "cuda/compiler.hpp"
#include "cuda/context.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::cuda {

struct LaunchOptions {
  /// The size of the kernel's `extern __shared__` array.
  int shared_bytes = 0;
  /// Whether it may start before the kernel ahead of it has ended, since it waits for that itself.
  bool starts_early = false;
};

/// A kernel of a `Module`, with the size of its blocks.
class Function {
 public:
  Function(const Context& context, CUfunction handle, int threads, const LaunchOptions& options)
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
  const Context& context_;
  CUfunction handle_;
  int threads_;
  LaunchOptions options_;
};

/// Machine code that is loaded on a GPU.
class Module {
 public:
  Module(const Context& context, const std::string& image);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  Function function(const std::string& name, int threads, const LaunchOptions& options = {}) const;

  /// About the memory that the driver spends on it, on the host and on the GPU.
  std::size_t bytes() const { return (std::size_t{32} << 10) + 3 * image_bytes_; }

 private:
  const Context& context_;
  std::size_t image_bytes_;
  CUmodule handle_ = nullptr;
};

/// The capacity of a cache of hand-written kernels.
inline constexpr std::size_t module_cache_bytes = std::size_t{128} << 20;

/// Compiles a program and loads it.
std::unique_ptr<runtime::Kernel> load_program(const Context& context, Compiler& compiler,
                                              const ir::DeviceProgram& program);

}  // namespace kiln::detail::cuda
