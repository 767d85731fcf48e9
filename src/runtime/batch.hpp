#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/schedule.hpp"

namespace kiln::detail::runtime {

/// Independent nests that share a launch, each with a range of its workgroups.
struct Batch {
  /// All that its kernel is compiled for.
  std::vector<Schedule> schedules;
  KernelParameters parameters;
  std::int64_t workgroups = 0;

  ir::DeviceProgram program() const;
};

/// One batch if the nests fit. Otherwise each batch has one schedule and a length that depends on that alone,
/// so that a model's updates need a few kernels however many parameters it has, and in whatever order.
std::vector<Batch> form_batches(std::span<const NestLaunch> nests);

}  // namespace kiln::detail::runtime
