#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/core/dtype.hpp"

namespace kiln::detail::vulkan {

/// The optional parts of Vulkan that Kiln uses.
struct Features {
  // Kiln cannot do without these two.
  bool device_addresses = false;
  bool timeline_semaphores = false;

  // A kernel that needs one of these is refused where it is missing.
  bool int64 = false;
  bool float64 = false;
  bool buffer_int64_atomics = false;
  bool shared_int64_atomics = false;

  // These are emulated or done without.
  bool storage8 = false;
  bool storage16 = false;
  bool full_subgroups = false;
  /// A pipeline can require a subgroup size.
  bool sized_subgroups = false;
  /// Shaders can add atomically to an f32 in device memory.
  bool float_atomics = false;
  bool integer_dot = false;
  /// Each cooperative-matrix extension counts only with the f16 arithmetic and memory model that it needs.
  bool cooperative_khr = false;
  bool cooperative_nv = false;
  /// KHR's cooperative matrices may hold bf16.
  bool cooperative_bf16 = false;
};

/// The shape in which a device multiplies cooperative matrices of f16 into f32.
struct MatrixUnit {
  int m = 0;
  int n = 0;
  int k = 0;
  bool is_khr = false;
  /// Whether it multiplies bf16 in the same shape.
  bool has_bf16 = false;

  friend bool operator==(const MatrixUnit&, const MatrixUnit&) = default;
};

/// A promise about arithmetic on floats of one width, which a shader must ask for.
struct FloatControl {
  enum class Kind : std::uint8_t { keep_specials, keep_subnormals, round_to_even };
  Kind kind;
  int bits;
};

/// All that shaders and their launches need to know about a device.
struct Capabilities {
  bool has_matrix_unit_for(DType dtype) const {
    return matrix_unit && (dtype == DType::f16 || (dtype == DType::bf16 && matrix_unit->has_bf16));
  }

  /// Messages call the device this, such as "vulkan:0".
  std::string name;
  Features features;
  std::optional<MatrixUnit> matrix_unit;
  std::vector<FloatControl> float_controls;
  /// Whether a shader can ask that conversions to f16 follow IEEE 754, whatever it asks for other widths.
  bool rounds_f16 = false;

  /// The size of a subgroup if shaders can shuffle within full ones, else 1.
  int subgroup_size = 1;
  /// Whether the device has several subgroup sizes, so that a pipeline must require `subgroup_size`.
  bool names_subgroup_size = false;
  /// Whether shaders can vote and add within a subgroup.
  bool sums_subgroups = false;
  /// This counts SMs or their equivalent, and is a guess where the driver does not tell.
  int compute_units = 1;
  /// Whether the device is the host's processor.
  bool is_software = false;
  /// Whether `/` and `sqrt` round correctly, and whether `fma` is known to round once. Vulkan promises
  /// neither.
  bool divides_exactly = false;
  bool fuses_fma = false;
  /// Whether the driver silently ends a thread's loops after 65,535 iterations in all, as llvmpipe does.
  bool cuts_long_loops = false;
  /// Whether the driver may miscompile a choice of bits by a constant mask. For AVX-512, LLVM 15 gives a
  /// masked `vpternlog` with a broadcast operand the wrong truth table.
  bool needs_hidden_masks = false;

  /// A submission is limited to this much estimated work, so that the system's watchdog never fires.
  double most_work = 0;
  std::int64_t most_workgroups = 0;
  int most_threads = 0;
  std::size_t most_shared_bytes = 0;
  std::size_t most_push_bytes = 0;
  std::size_t most_allocation_bytes = 0;
  std::int64_t most_allocations = 0;
};

}  // namespace kiln::detail::vulkan
