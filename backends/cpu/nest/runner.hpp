#pragma once

#include "cpu/kernels.hpp"
#include "cpu/nest/plan.hpp"
#include "kiln/core/append_only_map.hpp"
#include "runtime/nest_launch.hpp"

namespace kiln::detail::cpu {

/// Runs nests tile by tile through precompiled loops, so that no compiler is needed at run time.
class NestRunner {
 public:
  explicit NestRunner(const Kernels& kernels) : kernels_(kernels) {}

  void run(const runtime::NestLaunch& launch);

 private:
  const Plan& plan_for(const Plan::Key& key);
  void run_line(const runtime::NestLaunch& launch);
  void run_tiles(const runtime::NestLaunch& launch);

  const Kernels& kernels_;
  AppendOnlyMap<Plan::Key, Plan> plans_;
};

}  // namespace kiln::detail::cpu
