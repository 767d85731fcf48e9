#include "cpu/ways.hpp"

#include <fmt/format.h>

#include <string>

#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cpu {

bool run_best(const TunedCall& call, const runtime::Array& result, std::span<const Way> ways) {
  const runtime::Operands operands{call.engine, call.call, call.inputs, result};
  if (runtime::Tuner::is_trivial(operands)) {
    ways.front().run(call, result);
    return true;
  }
  return call.engine.tuner().run(operands, [&] {
    runtime::Candidates candidates;
    for (const Way& way : ways) {
      const auto run = [&kernels = call.kernels, way](const runtime::Operands& given,
                                                      const Ref<runtime::Buffer>& /*workspace*/) {
        way.run(TunedCall(kernels, given.engine, given.call, given.inputs), given.result);
      };
      candidates.push_back(
          {.name = std::string(way.name),
           .run = run,
           .is_promising = way.is_promising,
           .version = fmt::format("{} lanes, {} threads", call.loops.vector_lanes, get_num_threads())});
    }
    return candidates;
  });
}

}  // namespace kiln::detail::cpu
