#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codegen/schedule.hpp"

namespace kiln::detail {

/// Independent nests that share a launch, each with a range of its workgroups.
struct Batch {
  /// The schedules are all that the compiled kernel depends on.
  std::vector<Schedule> schedules;
  KernelParameters parameters;
  std::int64_t workgroups = 0;

  ir::DeviceProgram program() const;
};

/// Returns one batch if the nests fit. Otherwise each batch repeats one schedule, padded to a length that
/// depends only on that schedule, so an optimizer needs few kernels for any number and order of parameters.
std::vector<Batch> form_batches(std::span<const NestLaunch> nests);

}  // namespace kiln::detail
