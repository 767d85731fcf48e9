#include "cpu/candidates.hpp"

#include <fmt/format.h>

#include <string>

#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cpu {

bool run_best(const TunedCall& call, const runtime::Array& result, std::span<const CpuCandidate> candidates) {
  const runtime::Operands operands{call.engine, call.call, call.inputs, result};
  if (runtime::Tuner::is_trivial(operands)) {
    candidates.front().run(call, result);
    return true;
  }
  return call.engine.tuner().run(operands, [&] {
    runtime::Candidates listed;
    for (const CpuCandidate& candidate : candidates) {
      const auto run = [&kernels = call.kernels, candidate](const runtime::Operands& given,
                                                            const Ref<runtime::Allocation>& /*workspace*/) {
        candidate.run(TunedCall(kernels, given.engine, given.call, given.inputs), given.result);
      };
      listed.push_back(
          {.name = std::string(candidate.name),
           .run = run,
           .is_promising = candidate.is_promising,
           .version = fmt::format("{} lanes, {} threads", call.loops.vector_lanes, get_num_threads())});
    }
    return listed;
  });
}

}  // namespace kiln::detail::cpu
