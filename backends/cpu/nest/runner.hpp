#pragma once

#include "codegen/nest_launch.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/nest/plan.hpp"

namespace kiln::detail::cpu {

/// Runs nests tile by tile through precompiled loops, so that no compiler is needed at run time.
class NestRunner {
 public:
  explicit NestRunner(const Kernels& kernels) : kernels_(kernels) {}

  /// The launches do not depend on each other.
  void run(std::span<const NestLaunch> launches);

 private:
  void run(const NestLaunch& launch);
  const Plan& plan_for(const Plan::Key& key) const;
  void run_line(const NestLaunch& launch);
  void run_scatter(const NestLaunch& launch);
  void run_tiles(const NestLaunch& launch);

  const Kernels& kernels_;
};

}  // namespace kiln::detail::cpu
