#include "runtime/driver.hpp"

#include "codegen/schedule.hpp"
#include "kiln/core/layout.hpp"
#include "ops/shape_rules.hpp"

namespace kiln {

bool Driver::run(Job& job) {
  const ops::Call& call = job.call();
  // `run_override` has no way to report a bad index.
  if (detail::checks_indices(call.op)) return false;
  const std::vector<View> inputs = job.inputs();
  if (!overrides(call, inputs)) return false;
  std::vector<View> results;
  for (const TensorSpec& spec : call.results)
    results.push_back(job.add_result(detail::row_major(spec.shape.rank())));
  run_override(call, inputs, results);
  return true;
}

std::int64_t Driver::row_parts(const detail::NestLaunch& launch, const DeviceTraits& traits) const {
  return detail::count_row_parts(launch, traits.largest_workgroup, traits.resident_threads);
}

}  // namespace kiln
