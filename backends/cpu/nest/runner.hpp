#pragma once

#include "cpu/kernels.hpp"
#include "cpu/nest/plan.hpp"
#include "runtime/nest_launch.hpp"

namespace kiln::detail::cpu {

/// Runs nests tile by tile through precompiled loops, so that no compiler is needed at run time.
class NestRunner {
 public:
  explicit NestRunner(const Kernels& kernels) : kernels_(kernels) {}

  void run(const runtime::NestLaunch& launch);

 private:
  const Plan& plan_for(const Plan::Key& key) const;
  void run_line(const runtime::NestLaunch& launch);
  void run_tiles(const runtime::NestLaunch& launch);

  const Kernels& kernels_;
};

}  // namespace kiln::detail::cpu
